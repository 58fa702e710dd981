-- The statements of a type change, in the order in which src/ddl/type_change.rs runs them.

CREATE OR REPLACE FUNCTION pgsnowflake.list_drop_statements(change pgsnowflake.type_change) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('DROP %s %s;', upper(type COLLATE "C"), identity)
    FROM (
        SELECT class, object, 0 FROM pgsnowflake.list_policies_and_triggers(change)
        UNION ALL
        SELECT 'pg_class'::regclass, view, ordinal FROM unnest(change.views) WITH ORDINALITY AS listed (view, ordinal)
    ) AS dropped (class, object, ordinal), pg_identify_object(class, object, 0)
    ORDER BY ordinal > 0, ordinal DESC, object
$$;

-- One statement, and so one rewrite, for each table. It also alters the table's children.
CREATE OR REPLACE FUNCTION pgsnowflake.list_alter_statements(change pgsnowflake.type_change)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s %s;%s', attrelid::regclass,
            string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum),
            CASE WHEN min(attlen) = 8 THEN ''
                WHEN EXISTS (SELECT FROM pg_inherits WHERE inhparent = attrelid)
                    THEN ' -- rewrites the table and its children'
                ELSE ' -- rewrites the table' END),
        CASE WHEN (SELECT pgsnowflake.must_alter_as_owner(change)) THEN relowner END
    FROM unnest(change.tables, change.columns) WITH ORDINALITY AS narrow (attrelid, attnum, ordinal)
        JOIN pg_attribute USING (attrelid, attnum) JOIN pg_class ON oid = attrelid
    WHERE attinhcount = 0 GROUP BY attrelid, relowner ORDER BY min(ordinal)
$$;

-- ALTER COLUMN TYPE gives the indexes of partitions default names. Each element of names is a root index, a partition
-- and the name that its part of that index should have. Two may have to swap names, so each gets a temporary one first.
CREATE OR REPLACE FUNCTION pgsnowflake.list_index_rename_statements(names text[]) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER INDEX %s.%I RENAME TO %I', relnamespace::regnamespace, old_name, new_name)
    FROM generate_subscripts(names, 1) AS ordinal
        JOIN pg_index
            ON indrelid = names[ordinal][2]::regclass AND pg_partition_root(indexrelid) = names[ordinal][1]::regclass
        JOIN pg_class ON oid = indexrelid AND relname <> names[ordinal][3],
        LATERAL (VALUES (1, relname, 'pg_snowflake_' || oid), (2, 'pg_snowflake_' || oid, names[ordinal][3]))
            AS step (round, old_name, new_name)
    ORDER BY round
$$;

-- Users' saved dry runs call it by this name.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_name_indexes(names text[]) RETURNS void
    RETURN pgsnowflake.execute_statements(ARRAY(SELECT pgsnowflake.list_index_rename_statements(names)));

-- Restores what ALTER COLUMN TYPE does not preserve of the indexes and statistics objects that it rebuilds.
CREATE OR REPLACE FUNCTION pgsnowflake.list_repair_statements(change pgsnowflake.type_change) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    indexes oid[] := ARRAY(SELECT index FROM pgsnowflake.list_recreated_indexes(change) ORDER BY index);
    statistics oid[] := ARRAY(
        SELECT DISTINCT objid FROM pgsnowflake.list_dependents(change.tables, change.columns, NULL)
        WHERE classid = 'pg_statistic_ext'::regclass ORDER BY objid);
BEGIN
    RETURN QUERY
    SELECT format('SELECT pgsnowflake.snowflake_name_indexes(%L);',
        array_agg(ARRAY[pg_partition_root(oid)::text, indrelid::regclass::text, relname::text] ORDER BY oid))
    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indexrelid = ANY (indexes) AND relispartition
    HAVING count(*) > 0;
    RETURN QUERY SELECT pgsnowflake.list_index_statements(index) FROM unnest(indexes) AS index;
    RETURN QUERY SELECT pgsnowflake.list_statistics_statements(object) FROM unnest(statistics) AS object;
END
$$;

-- PL/pgSQL keeps the type of NEW.id, or of any record's field, for as long as the connection lasts, and fails once that
-- has changed. These are the triggers' functions, those that name one of the relations, and those that have a record
-- and name one of the columns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_functions_to_recompile(change pgsnowflake.type_change) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH relation AS MATERIALIZED (
        SELECT oid, (pgsnowflake.tokenize(relname))[1] AS token
        FROM pg_class WHERE oid = ANY (change.tables || change.views)
    ), field (token) AS MATERIALIZED (
        SELECT DISTINCT (pgsnowflake.tokenize(attname))[1]
        FROM unnest(change.tables, change.columns) AS narrow (attrelid, attnum) JOIN pg_attribute USING (attrelid, attnum)
    )
    SELECT pg_proc.oid
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang AND lanname = 'plpgsql',
        pgsnowflake.tokenize(prosrc) AS tokens
    WHERE pg_proc.oid IN (SELECT tgfoid FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relation))
        OR NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, pg_proc.oid, 'e'))
        AND (tokens && ARRAY(SELECT token FROM relation) OR tokens && ARRAY(TABLE field) AND ('record' = ANY (tokens)
            OR proargtypes::oid[] && '{record, anyelement, anynonarray, anycompatible}'::regtype[]::oid[]
            OR proargtypes::oid[] && ARRAY(SELECT reltype FROM pg_class WHERE oid IN (SELECT oid FROM relation))))
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_recreate_statements(change pgsnowflake.type_change)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path text;
BEGIN
    IF change.tables = '{}' THEN
        RETURN;
    ELSIF change.views || change.policies || change.triggers <> '{}' THEN
        path := pgsnowflake.get_definition_path(change);
        RETURN QUERY SELECT pgsnowflake.format_set_path(path), NULL::oid;
        RETURN QUERY SELECT step.* FROM unnest(change.views) AS view, pgsnowflake.list_view_statements(view, path) AS step;
        RETURN QUERY
        SELECT pgsnowflake.format_definition(class, object, path), pgsnowflake.find_definition_owner(class, object, rel)
        FROM pgsnowflake.list_policies_and_triggers(change);
        RETURN QUERY SELECT pgsnowflake.format_set_path(pgsnowflake.get_callers_search_path()), NULL::oid;
    END IF;
    RETURN QUERY
    SELECT details.*, NULL::oid
    FROM (
        SELECT pgsnowflake.format_trigger_state(pg_trigger, false)
        FROM (SELECT pg_trigger FROM pg_trigger WHERE oid = ANY (change.triggers) AND tgenabled <> 'O' ORDER BY oid)
            AS changed
        UNION ALL SELECT pgsnowflake.list_comment_statements('pg_policy'::regclass, unnest(change.policies))
        UNION ALL SELECT pgsnowflake.list_comment_statements('pg_trigger'::regclass, unnest(change.triggers))
        UNION ALL
        SELECT pgsnowflake.list_comment_statements('pg_constraint'::regclass, tgconstraint)
        FROM pg_trigger WHERE oid = ANY (change.triggers)
        UNION ALL
        -- Any ALTER makes every connection compile a function again. A procedure has no cost to set.
        SELECT format('ALTER ROUTINE %s %s;', oid::regprocedure, CASE WHEN prokind <> 'p' THEN 'COST ' || procost
            WHEN prosecdef THEN 'SECURITY DEFINER' ELSE 'SECURITY INVOKER' END)
        FROM pg_proc
        WHERE oid IN (SELECT pgsnowflake.list_functions_to_recompile(change)) AND pg_has_role(proowner, 'USAGE')
    ) AS details;
END
$$;

-- A type change discards the column's statistics, and autovacuum does not notice. PostgreSQL runs these as the owner.
CREATE OR REPLACE FUNCTION pgsnowflake.list_refresh_statements(change pgsnowflake.type_change) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    (SELECT format('ANALYZE %s%s;', attrelid::regclass,
        CASE WHEN min(attlen) = 8 THEN format(' (%s)', string_agg(quote_ident(attname), ', ' ORDER BY attnum)) END)
    FROM unnest(change.tables, change.columns) WITH ORDINALITY AS narrow (attrelid, attnum, ordinal)
        JOIN pg_attribute USING (attrelid, attnum) JOIN pg_class ON oid = attrelid
    WHERE relkind <> 'f' AND (attinhcount = 0 OR NOT relispartition) GROUP BY attrelid ORDER BY min(ordinal))
    UNION ALL
    (SELECT format(step, view::regclass)
    FROM unnest(change.views) WITH ORDINALITY AS listed (view, ordinal) JOIN pg_class ON oid = view,
        unnest(ARRAY['REFRESH MATERIALIZED VIEW %s;', 'ANALYZE %s;']) WITH ORDINALITY AS steps (step)
    WHERE relkind = 'm' AND relispopulated ORDER BY ordinal, ordinality)
$$;
