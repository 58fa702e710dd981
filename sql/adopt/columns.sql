-- snowflake_list_columns, and the integers that a column's type can store.

-- The range of bigint in which a type stores every integer exactly. A domain has the range of its base type, and an array
-- that of its elements. Any type but a number or a string of limited length has the whole range. Only the catalog is read,
-- so a domain's constraints do not count. wide_type is a similar type that has the whole range.
CREATE OR REPLACE FUNCTION pgsnowflake.get_storable_range(type oid, typmod integer,
        OUT min_value bigint, OUT max_value bigint, OUT wide_type text)
    STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    outer_type pg_type;
    -- The low 11 bits of a numeric's modifier are its signed scale. A negative scale rounds integers.
    scale integer := ((typmod - 4) & 2047 # 1024) - 1024;
    bound numeric;
BEGIN
    SELECT * INTO outer_type FROM pg_type WHERE oid = type;
    IF outer_type.typtype = 'd' OR outer_type.typcategory = 'A' THEN
        SELECT * INTO min_value, max_value, wide_type FROM pgsnowflake.get_storable_range(
            greatest(outer_type.typbasetype, outer_type.typelem), greatest(outer_type.typtypmod, typmod));
        wide_type := wide_type || CASE outer_type.typtype WHEN 'd' THEN '' ELSE '[]' END;
        RETURN;
    END IF;
    bound := CASE
        WHEN type = 'int2'::regtype THEN 32767
        WHEN type = 'int4'::regtype THEN 2147483647
        WHEN type = 'float4'::regtype THEN 1::bigint << 24
        WHEN type = 'float8'::regtype THEN 1::bigint << 53
        WHEN typmod < 0 THEN NULL
        WHEN type = 'numeric'::regtype AND scale < 0 THEN 0
        WHEN type = 'numeric'::regtype THEN 10.0 ^ greatest(((typmod - 4) >> 16) - scale, 0) - 1
        WHEN type IN ('varchar'::regtype, 'bpchar'::regtype) THEN 10.0 ^ least(typmod - 4, 20) - 1 END;
    max_value := least(bound, 9223372036854775807);
    min_value := greatest(-9223372036854775808, CASE
        WHEN type IN ('int2'::regtype, 'int4'::regtype) THEN -bound - 1
        -- The sign takes one character.
        WHEN outer_type.typcategory = 'S' THEN -div(bound, 10)
        ELSE -bound END);
    wide_type := CASE WHEN outer_type.typcategory = 'S' THEN 'text' WHEN type = 'numeric'::regtype THEN 'numeric'
        ELSE 'bigint' END;
END
$$;

-- Whether a column of this type stores `id`, and every integer between it and 0, exactly.
CREATE OR REPLACE FUNCTION pgsnowflake.can_store_id(type oid, typmod integer, id bigint) RETURNS boolean
    STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN id BETWEEN min_value AND max_value FROM pgsnowflake.get_storable_range(type, typmod);
END
$$;

-- One row for each call of a generator in a default. The generator is the function's name, or 'expression' if the default
-- is more than that call and casts.
CREATE OR REPLACE FUNCTION pgsnowflake.list_default_generators(expression pg_catalog.pg_node_tree)
    RETURNS TABLE (generator text, sequence oid, layout snowflake_layout)
    STABLE STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_list_default_generators';

-- Returns nulls if the sequence cannot be read at once by the current role. It holds no lock afterwards.
CREATE OR REPLACE FUNCTION pgsnowflake.read_sequence(seq oid, OUT last_value bigint, OUT is_called boolean)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_read_sequence';

-- The generators of all columns. Those of a partition or a child are listed under the topmost ancestor that has one.
--
-- This query, the next two and list_partition_ends read whole catalogs. Nested loops would be quadratic on a catalog whose
-- statistics are stale, as after a restore, and so would a subquery that is not expected to fit in work_mem.
CREATE OR REPLACE FUNCTION pgsnowflake.list_column_generators()
    RETURNS TABLE (rel oid, col name, generator text, sequence oid, layout snowflake_layout, is_from_child boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH RECURSIVE called AS (
        SELECT attrelid, attnum, attname, source.*
        FROM (
            SELECT adrelid, adnum, adbin FROM pg_attrdef
            UNION ALL
            SELECT attrelid, attnum, typdefaultbin FROM pg_attribute JOIN pg_type ON oid = atttypid
            WHERE typdefaultbin IS NOT NULL AND NOT atthasdef
        ) AS stored (attrelid, attnum, expression)
            JOIN pg_attribute USING (attrelid, attnum), pgsnowflake.list_default_generators(expression) AS source
    ), found (origin, col, generator, sequence, layout) AS (
        SELECT attrelid, attname, generator, sequence, layout FROM called
        UNION ALL
        SELECT attrelid, attname, CASE deptype WHEN 'i' THEN 'identity' ELSE 'owned_sequence' END, seqrelid, NULL
        FROM pg_sequence
            JOIN pg_depend ON (classid, objid, refclassid) = ('pg_class'::regclass, seqrelid, 'pg_class'::regclass)
            JOIN pg_attribute AS owner ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE NOT EXISTS (SELECT FROM called WHERE (called.attrelid, called.attnum) = (owner.attrelid, owner.attnum))
    ), ancestor (origin, col, rel, depth) AS (
        SELECT origin, col, origin, 0 FROM found
        UNION
        SELECT origin, col, inhparent, depth + 1 FROM ancestor JOIN pg_inherits ON inhrelid = rel
    ), topmost AS (
        SELECT DISTINCT ON (origin, col) origin, col, rel FROM ancestor WHERE (rel, col) IN (SELECT origin, col FROM found)
        ORDER BY origin, col, depth DESC, rel
    )
    SELECT rel, col, generator, sequence, layout, bool_and(origin <> rel) FROM found JOIN topmost USING (origin, col)
    GROUP BY rel, col, generator, sequence, layout
$$;

-- For each given column, the ranges of the columns that store its values: itself, and those that reference it,
-- transitively, or reference one of its partitions or children. `name` is qualified and quoted.
CREATE OR REPLACE FUNCTION pgsnowflake.list_column_ranges(tables oid[], columns name[])
    RETURNS TABLE (rel oid, col name, name text, is_own boolean, min_value bigint, max_value bigint)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH RECURSIVE attribute AS NOT MATERIALIZED (
        SELECT * FROM pg_attribute WHERE attnum > 0
    ), edge (source_rel, source_col, target_rel, target_col) AS MATERIALIZED (
        SELECT confrelid, source.attname, conrelid, target.attname
        FROM (SELECT conrelid, confrelid, unnest(conkey), unnest(confkey) FROM pg_constraint WHERE contype = 'f')
                AS pair (conrelid, confrelid, target_attnum, source_attnum)
            JOIN attribute AS source ON (source.attrelid, source.attnum) = (confrelid, source_attnum)
            JOIN attribute AS target ON (target.attrelid, target.attnum) = (conrelid, target_attnum)
        UNION ALL
        SELECT inhparent, attname, inhrelid, attname FROM pg_inherits JOIN attribute ON attrelid = inhparent
    ), reached (rel, col, target_rel, target_col) AS (
        SELECT rel, col, rel, col FROM unnest(tables, columns) AS given (rel, col)
        UNION
        SELECT rel, col, edge.target_rel, edge.target_col
        FROM reached JOIN edge ON (source_rel, source_col) = (reached.target_rel, reached.target_col)
    ), typed AS MATERIALIZED (
        -- One column stands for all those of its type.
        SELECT DISTINCT ON (rel, col, atttypid, atttypmod) rel, col, attrelid, attname, atttypid, atttypmod,
            (attrelid, attname) = (rel, col) AS is_own
        FROM reached JOIN attribute ON (attrelid, attname) = (target_rel, target_col)
        ORDER BY rel, col, atttypid, atttypmod, is_own DESC, attinhcount, attrelid, attnum
    ), type_range AS MATERIALIZED (
        SELECT * FROM (SELECT DISTINCT atttypid, atttypmod FROM typed) AS used,
            pgsnowflake.get_storable_range(atttypid, atttypmod)
    )
    SELECT rel, col, format('%I.%I.%I', nspname, relname, attname), is_own, min_value, max_value
    FROM typed JOIN type_range USING (atttypid, atttypmod)
        JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
$$;

-- Names are read from the statement's snapshot, and no relation is opened but the sequences, one at a time. So a concurrent
-- DROP cannot make it fail, and no lock can block it.
CREATE OR REPLACE FUNCTION snowflake_list_columns()
    RETURNS TABLE (table_name regclass, column_name name, data_type regtype, generator text, layout snowflake_layout,
        sequence_name regclass, used_fraction double precision, limit_value bigint, limited_by text, is_adoptable boolean,
        partitioned_until timestamptz)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH generated AS MATERIALIZED (
        SELECT found.*, attnum, atttypid, relkind, typoutput,
            row_number() OVER (PARTITION BY rel, col ORDER BY is_from_child, sequence) = 1 AS is_main
        FROM pgsnowflake.list_column_generators() AS found
            JOIN pg_attribute ON (attrelid, attname) = (rel, col)
            JOIN pg_type ON pg_type.oid = atttypid
            JOIN pg_class ON pg_class.oid = rel
        WHERE relkind IN ('r', 'p', 'f') AND (relpersistence <> 't' OR relnamespace = pg_my_temp_schema())
    ), source AS MATERIALIZED (
        -- The range of each generator, and the last value that it has used. To a column with no unique index, the bound of
        -- a cycling sequence is no limit.
        SELECT rel, col, format('sequence %I.%I', nspname, relname) AS name, sign(seqincrement::numeric) AS direction,
            seqmin AS min_value, seqmax AS max_value,
            last_value - CASE WHEN is_called THEN 0 ELSE sign(seqincrement::numeric) END AS used_value,
            NOT seqcycle OR (rel, attnum) IN (SELECT indrelid, indkey[0] FROM pg_index WHERE indisunique AND indnkeyatts = 1)
                AS is_limit
        FROM generated JOIN pg_sequence ON seqrelid = sequence
            JOIN pg_class ON pg_class.oid = seqrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace,
            pgsnowflake.read_sequence(seqrelid)
        UNION ALL
        SELECT rel, col, 'layout ' || layout::text, 1, 0, @extschema@.snowflake_max('infinity', layout),
            @extschema@.snowflake_max(statement_timestamp(), layout), true
        FROM generated WHERE layout IS NOT NULL
    ), candidate (rel, col, name, priority, direction, used_value, min_value, max_value) AS (
        -- A serial's column and sequence have the same bound, and it is the column that is hard to change.
        SELECT rel, col, name, CASE WHEN name LIKE 'layout%' THEN 0 ELSE 3 END, direction, used_value, min_value, max_value
        FROM source WHERE is_limit
        UNION ALL
        SELECT rel, col, 'column ' || stored.name, CASE WHEN is_own THEN 1 ELSE 2 END, direction, used_value,
            greatest(source.min_value, stored.min_value), least(source.max_value, stored.max_value)
        FROM source JOIN pgsnowflake.list_column_ranges(
            (SELECT array_agg(rel) FROM source), (SELECT array_agg(col) FROM source)) AS stored USING (rel, col)
        WHERE CASE direction WHEN 1 THEN source.max_value::numeric - stored.max_value
            ELSE stored.min_value::numeric - source.min_value END >= CASE WHEN is_limit THEN 0 ELSE 1 END
    ), narrowest AS (
        SELECT DISTINCT ON (rel, col) rel, col, name, last_value, CASE
            WHEN used_value IS NULL THEN NULL
            WHEN min_value > max_value THEN 1
            ELSE greatest((used_value - first_value) * direction + 1, 0)::float8
                / (max_value::numeric - min_value + 1)::float8 END AS fraction
        FROM candidate, LATERAL (
            SELECT CASE direction WHEN 1 THEN min_value ELSE max_value END,
                CASE direction WHEN 1 THEN max_value ELSE min_value END) AS bounds (first_value, last_value)
        ORDER BY rel, col, fraction DESC NULLS LAST, last_value * direction, priority, name
    ), id_column AS MATERIALIZED (
        SELECT rel, attnum, layout FROM generated WHERE is_main AND generator = 'snowflake_next' AND layout IS NOT NULL
    ), partitioned AS MATERIALIZED (
        SELECT ends.*, attname AS col, atttypid
        FROM pgsnowflake.list_partition_ends(ARRAY(SELECT rel FROM id_column), ARRAY(SELECT attnum FROM id_column),
                ARRAY(SELECT layout FROM id_column)) AS ends
            JOIN pg_attribute ON (attrelid, pg_attribute.attnum) = (rel, ends.attnum)
    )
    SELECT rel::regclass, col, atttypid::regtype, coalesce(generator, 'foreign_key'),
        CASE generator WHEN 'snowflake_next' THEN main.layout ELSE partitioned.layout END,
        sequence::regclass, fraction, last_value, name,
        coalesce(generator IN ('identity', 'nextval', 'snowflake_ticket', 'snowflake_next'), false) AND relkind <> 'f'
            AND typoutput IN ('int2out'::regproc, 'int4out'::regproc, 'int8out'::regproc)
            AND (rel, attnum) NOT IN (SELECT conrelid, unnest(conkey) FROM pg_constraint WHERE contype = 'f')
            AND rel NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'),
        end_time
    FROM (SELECT * FROM generated LEFT JOIN narrowest USING (rel, col) WHERE is_main) AS main
        FULL JOIN partitioned USING (rel, attnum, col, atttypid)
    ORDER BY fraction DESC NULLS LAST, rel, attnum
$$;
COMMENT ON FUNCTION snowflake_list_columns() IS 'the generated columns, and how much of its narrowest limit each has used';
