-- The columns that a caller names, and whether each can generate its own values.

-- The column that a caller names, if it is an integer of a table.
CREATE OR REPLACE FUNCTION pgsnowflake.get_key_column(rel regclass, col name) RETURNS pg_catalog.pg_attribute
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := (SELECT pg_attribute FROM pg_attribute WHERE attrelid = rel AND attname = col AND attnum > 0);
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
    ELSIF key.attnum IS NULL THEN
        RAISE undefined_column USING MESSAGE = format('column "%s" of %s does not exist', col, rel),
            HINT = (SELECT format('Pass the exact name, without quotes. The columns are: %s.',
                        string_agg(attname, ', ' ORDER BY attnum))
                    FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped);
    ELSIF NOT (SELECT typoutput IN ('int2out'::regproc, 'int4out'::regproc, 'int8out'::regproc)
               FROM pg_type WHERE oid = key.atttypid) THEN
        RAISE datatype_mismatch USING MESSAGE = format(
            'column %I of %s is of type %s, not smallint, integer or bigint', col, rel, key.atttypid::regtype);
    END IF;
    RETURN key;
END
$$;

-- Why a column cannot generate its own values, if it cannot.
CREATE OR REPLACE FUNCTION pgsnowflake.list_key_blockers(key pg_catalog.pg_attribute)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object('pg_class'::regclass, key.attrelid, key.attnum), problem, fix, '0A000'
    FROM (VALUES
        (key.attinhcount > 0 AND (pgsnowflake.inherits_generator(key.attrelid, key.attname)
            OR NOT pgsnowflake.has_generator(key.attrelid, key.attnum)), 'is inherited', 'Name the parent table instead.'),
        (key.attgenerated <> '', 'is a generated column', 'Name the column that it is computed from instead.'),
        (pgsnowflake.has_foreign_key(key.attrelid, key.attnum), 'references another key', 'Name that key instead.')
    ) AS cause (applies, problem, fix)
    WHERE applies LIMIT 1
$$;

-- The main column, and then each [schema.]table.column of extra_columns as the caller's search_path resolves it. The
-- results are parallel arrays.
CREATE OR REPLACE FUNCTION pgsnowflake.resolve_columns(rel regclass, col name, extra_columns text[],
        OUT tables regclass[], OUT columns name[])
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path text := pgsnowflake.get_callers_search_path();
    element text;
    parts text[];
    attribute pg_attribute;
BEGIN
    tables := ARRAY[rel];
    columns := ARRAY[col];
    FOREACH element IN ARRAY coalesce(extra_columns, '{}') LOOP
        parts := parse_ident(element);
        IF element IS NULL THEN
            RAISE null_value_not_allowed USING MESSAGE = 'a name cannot be null';
        ELSIF cardinality(parts) NOT IN (2, 3) THEN
            RAISE invalid_parameter_value USING MESSAGE = 'expected table.column or schema.table.column';
        END IF;
        attribute := pgsnowflake.get_key_column(
            pgsnowflake.resolve_relation(path,
                (SELECT string_agg(quote_ident(part), '.') FROM unnest(trim_array(parts, 1)) AS part)),
            parts[cardinality(parts)]::name);
        tables := array_append(tables, attribute.attrelid::regclass);
        columns := array_append(columns, attribute.attname);
    END LOOP;
EXCEPTION WHEN data_exception OR syntax_error_or_access_rule_violation OR invalid_schema_name THEN
    PERFORM pgsnowflake.raise_errors('adopt', rel, col, ARRAY[ROW('error', format('element %L of extra_columns', element),
        'is invalid: ' || SQLERRM,
        CASE SQLSTATE WHEN '42804' THEN 'Omit it, and change its type with ALTER TABLE, as to bigint[] or numeric(19).'
            ELSE 'Name a column of a table as in SQL, with double quotes around a part that has capitals.' END,
        SQLSTATE)::pgsnowflake.finding]);
END
$$;

-- Whether an identity, a sequence or this extension generates the column's values. Unlike snowflake_list_columns, it counts
-- a default that passes a sequence to another function, as pgEdge's does. One that calls currval copies another column,
-- and an expression on snowflake_next is kept.
CREATE OR REPLACE FUNCTION pgsnowflake.has_generator(rel oid, col smallint) RETURNS boolean
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN attidentity <> '' OR EXISTS (
            SELECT FROM pgsnowflake.list_default_generators(coalesce(adbin, typdefaultbin))
            WHERE generator <> 'expression' OR layout IS NULL)
        OR strpos(coalesce(adbin::text, ''), format(':funcid %s ', 'currval'::regproc::oid)) = 0 AND EXISTS (
            SELECT FROM pg_depend JOIN pg_sequence ON (refclassid, refobjid) = ('pg_class'::regclass, seqrelid)
            WHERE (classid, objid) = ('pg_attrdef'::regclass, pg_attrdef.oid))
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE (attrelid, attnum) = (rel, col);
END
$$;

-- The columns that this one is inherited from, directly or not.
CREATE OR REPLACE FUNCTION pgsnowflake.list_ancestor_columns(rel oid, col name) RETURNS SETOF pg_catalog.pg_attribute
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE ancestor (relation) AS (
        SELECT inhparent FROM pg_inherits WHERE inhrelid = rel
        UNION
        SELECT unnest(ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = relation)) FROM ancestor
    )
    SELECT attribute.* FROM ancestor,
        LATERAL (SELECT * FROM pg_attribute WHERE (attrelid, attname) = (relation, col) OFFSET 0) AS attribute;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.has_foreign_key(rel oid, col smallint) RETURNS boolean
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM pg_constraint WHERE conrelid = rel AND contype = 'f' AND col = ANY (conkey));
END
$$;
