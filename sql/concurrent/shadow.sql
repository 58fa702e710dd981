-- The statements that build a table's shadow: a copy with the widened columns. They run as the table's owner.

-- The qualified name of a table's `shadow` or `log`, or of its shadow's `hash` index. The function that writes the
-- log has the log's name.
CREATE OR REPLACE FUNCTION pgsnowflake.format_work_name(rel oid, kind text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('%s.pgsnowflake_%s_%s', relnamespace::regnamespace, kind, oid) FROM pg_class WHERE oid = rel;
END
$$;

-- The columns that a row is inserted with, each after `prefix`.
CREATE OR REPLACE FUNCTION pgsnowflake.format_stored_columns(rel oid, prefix text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(prefix || quote_ident(attname), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
END
$$;

-- Only the owner may use a new work table, whatever the default privileges. Row security without policies also excludes
-- pg_read_all_data, pg_write_all_data and a later GRANT ON ALL TABLES. Autovacuum would delay the swap.
CREATE OR REPLACE FUNCTION pgsnowflake.format_protection(original pg_catalog.pg_class, name text) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %1$s SET (autovacuum_enabled = false), OWNER TO %2$s, ENABLE ROW LEVEL SECURITY; '
        'GRANT ALL ON %1$s TO %2$s; SELECT pgsnowflake.snowflake_revoke_others(%3$L, NULL);',
        name, original.relowner::regrole, ARRAY[name])
$$;

-- The empty shadow has the columns, and the CHECK constraints that all rows satisfy. The swap adds the rest.
CREATE OR REPLACE FUNCTION pgsnowflake.list_shadow_statements(rel oid, change pgsnowflake.type_change)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    original pg_class := (SELECT pg_class FROM pg_class WHERE oid = rel);
    shadow text := pgsnowflake.format_work_name(rel, 'shadow');
BEGIN
    RETURN QUERY
    SELECT unnest(ARRAY[
        format('CREATE %sTABLE %s (LIKE %s INCLUDING GENERATED)%s;',
            CASE original.relpersistence WHEN 'u' THEN 'UNLOGGED ' END, shadow, rel::regclass,
            pgsnowflake.format_storage_clause(original)),
        pgsnowflake.format_protection(original, shadow),
        (SELECT format('ALTER TABLE %s %s;', shadow,
            string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum))
         FROM unnest(change.tables, change.columns) AS narrow (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum)
         WHERE attrelid = rel)
    ] || ARRAY(SELECT pgsnowflake.list_column_statements(rel, shadow)) || ARRAY(
        SELECT pgsnowflake.format_constraint(oid, shadow, conname) || ';'
        FROM pg_constraint WHERE conrelid = rel AND contype = 'c' AND convalidated ORDER BY oid
    )), original.relowner;
END
$$;

-- The statement that adds a constraint to `target`, without its semicolon.
CREATE OR REPLACE FUNCTION pgsnowflake.format_constraint(object oid, target text, name text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('ALTER TABLE %s ADD CONSTRAINT %I %s', target, name,
        pgsnowflake.call_with_path(pgsnowflake.get_callers_search_path(), 'pg_get_constraintdef', object));
END
$$;

-- Each index has a temporary name until the swap, which also makes a unique one a constraint. An exclusion constraint
-- cannot be added to an index, so it is created here.
CREATE OR REPLACE FUNCTION pgsnowflake.list_shadow_index_statements(rel oid)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shadow text := pgsnowflake.format_work_name(rel, 'shadow');
BEGIN
    RETURN QUERY
    SELECT format('SELECT pg_catalog.set_config(''default_tablespace'', %L, true); %s;',
        coalesce((SELECT spcname FROM pg_tablespace WHERE oid = reltablespace), ''), CASE
            WHEN indisexclusion THEN pgsnowflake.format_constraint(
                (SELECT oid FROM pg_constraint WHERE (conrelid, conindid) = (rel, indexrelid) AND contype <> 'f'),
                shadow, name)
            ELSE format('%s %s ON %s%s', command, name, shadow, substr(
                pgsnowflake.call_with_path(pgsnowflake.get_callers_search_path(), 'pg_get_indexdef', indexrelid),
                length(format('%s %I ON %s', command, relname, rel::regclass)) + 1)) END), relowner
    FROM pg_index JOIN pg_class ON oid = indexrelid, format('pgsnowflake_index_%s', indexrelid) AS name,
        format('CREATE %sINDEX', CASE WHEN indisunique THEN 'UNIQUE ' END) AS command
    WHERE indrelid = rel ORDER BY indexrelid;
    RETURN QUERY
    SELECT format('SELECT pg_catalog.set_config(''default_tablespace'', %L, true); '
            'CREATE INDEX pgsnowflake_hash_%s ON %s (%s);',
        coalesce((SELECT spcname FROM pg_tablespace WHERE oid = reltablespace), ''), rel, shadow,
        pgsnowflake.format_row_hash(rel, '')), relowner
    FROM pg_class WHERE oid = rel AND pgsnowflake.format_key_match(rel) IS NULL
    UNION ALL
    SELECT format('ANALYZE %s;', shadow), relowner FROM pg_class WHERE oid = rel;
END
$$;

-- The types of a table's columns, and those that they contain.
CREATE OR REPLACE FUNCTION pgsnowflake.list_stored_types(rel oid) RETURNS SETOF pg_catalog.pg_type
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE stored (type) AS (
        SELECT atttypid FROM pg_attribute WHERE attrelid = rel AND attnum > 0
        UNION
        SELECT unnest(ARRAY[typelem, typbasetype]
            || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
            || ARRAY(SELECT rngsubtype FROM pg_range WHERE typtype IN ('r', 'm') AND type IN (rngtypid, rngmultitypid)))
        FROM stored, LATERAL (SELECT * FROM pg_type WHERE oid = type OFFSET 0) AS container
    )
    SELECT * FROM pg_type WHERE oid = ANY (ARRAY(TABLE stored)) ORDER BY oid;
END
$$;

-- Changes if the shadow no longer matches the table's definition, if the log may have missed a change, or if a logged
-- row's text may have another meaning. TRUNCATE and every rewrite replace a table's file. Disabling the trigger, and
-- renaming the schema or an enum's label, update a catalog row.
CREATE OR REPLACE FUNCTION pgsnowflake.describe_original(rel oid, change pgsnowflake.type_change) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ROW(relfilenode, relnatts, relowner, (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
        (SELECT ROW(oid, xmin) FROM pg_trigger WHERE (tgrelid, tgname) = (rel, 'pgsnowflake_log')),
        pg_relation_filenode(to_regclass(pgsnowflake.format_work_name(rel, 'shadow'))),
        pg_relation_filenode(to_regclass(pgsnowflake.format_work_name(rel, 'log'))),
        ARRAY(
            SELECT ROW(attname, atttypid, atttypmod, attcollation, attnotnull, attgenerated,
                (SELECT oid FROM pg_attrdef WHERE (adrelid, adnum) = (rel, attnum) AND attgenerated <> ''))
            FROM pg_attribute WHERE attrelid = rel AND attnum > 0 ORDER BY attnum),
        ARRAY(
            SELECT ROW(ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = stored.oid ORDER BY oid),
                ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid ORDER BY attnum))
            FROM pgsnowflake.list_stored_types(rel) AS stored WHERE typtype IN ('e', 'c')),
        ARRAY(SELECT ROW(conname, convalidated) FROM pg_constraint WHERE conrelid = rel AND contype = 'n' ORDER BY oid),
        ARRAY(SELECT statement FROM pgsnowflake.list_shadow_statements(rel, change) ORDER BY 1),
        ARRAY(SELECT statement FROM pgsnowflake.list_shadow_index_statements(rel) ORDER BY 1))
    FROM pg_class WHERE oid = rel;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.reject_changed_table(rel regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s changed during the adoption', rel),
        DETAIL = 'DDL or TRUNCATE changed it, its schema, a column''s type, its shadow table, its change log, '
            'or the columns that reference the key. Nothing was adopted.',
        HINT = 'Call it again.';
END
$$;

-- An event trigger or a script may treat the shadow and the log as it treats the application's tables. What it adds
-- could change their rows, send them to subscribers, or remain after the swap.
CREATE OR REPLACE FUNCTION pgsnowflake.check_work_tables(rel regclass) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shadow oid := pgsnowflake.format_work_name(rel, 'shadow')::regclass;
    work_tables oid[] := ARRAY[shadow, pgsnowflake.format_work_name(rel, 'log')::regclass];
    addition text;
BEGIN
    SELECT pg_describe_object(classid, objid, objsubid) INTO addition
    FROM (
        SELECT classid, objid, objsubid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (work_tables) AND CASE classid
            WHEN 'pg_trigger'::regclass THEN (SELECT NOT tgisinternal FROM pg_trigger WHERE oid = objid)
            ELSE classid IN ('pg_policy'::regclass, 'pg_rewrite'::regclass, 'pg_publication_rel'::regclass) END
        UNION ALL
        SELECT 'pg_class'::regclass, shadow, attnum FROM pg_attribute
        WHERE attrelid = shadow AND attnum > (
            SELECT count(*) FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped)
    ) AS added LIMIT 1;
    IF FOUND THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s was added during the adoption of %s', addition, rel),
            HINT = 'Make the event trigger or script that added it skip tables named pgsnowflake_*, '
                'or use snowflake_adopt.';
    END IF;
END
$$;
