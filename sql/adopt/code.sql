-- The code that src/ddl/flow analyzes, as the JSON that its input.rs declares.

-- The views and their indexes, policies, triggers' conditions and defaults that can use a key, each as a statement that
-- evaluates it. `readers` is what would be recreated if every column that stores a key changed its type.
-- Those that can be recreated are printed for `path`, as the adoption prints them.
CREATE OR REPLACE FUNCTION pgsnowflake.list_definitions(plan pgsnowflake.adoption_plan, readers pgsnowflake.type_change,
        path text)
    RETURNS TABLE (class oid, object oid, search_path text, sql text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'pg_class'::regclass::oid, view, path, pgsnowflake.call_with_path(path, 'pg_get_viewdef', view)
    FROM unnest(readers.views) AS view
    UNION ALL
    SELECT 'pg_class'::regclass, indexrelid, path, format('SELECT %s FROM %s WHERE %s',
        pgsnowflake.call_with_path(path, 'pg_get_expr', view, indexprs), view::regclass,
        coalesce(pgsnowflake.call_with_path(path, 'pg_get_expr', view, indpred), 'NULL'))
    FROM unnest(readers.views) AS view JOIN pg_index ON indrelid = view WHERE num_nulls(indexprs, indpred) < 2
    UNION ALL
    SELECT pg_policy.tableoid, oid, path, format('SELECT %s FROM %s', concat_ws(', ',
        pgsnowflake.call_with_path(path, 'pg_get_expr', polrelid, polqual),
        pgsnowflake.call_with_path(path, 'pg_get_expr', polrelid, polwithcheck)), polrelid::regclass)
    FROM unnest(readers.policies) AS oid JOIN pg_policy USING (oid)
    UNION ALL
    SELECT pg_trigger.tableoid, oid, path, format('SELECT %s FROM %2$s AS old, %2$s AS new',
        substring(pgsnowflake.call_with_path(path, 'pg_get_triggerdef', oid) FROM ' FOR EACH ROW WHEN (.*) EXECUTE FUNCTION '),
        tgrelid::regclass)
    FROM unnest(readers.triggers) AS oid JOIN pg_trigger USING (oid)
    -- The bit of pg_trigger.h for ROW.
    WHERE tgqual IS NOT NULL AND tgparentid = 0 AND tgtype & 1 = 1
    UNION ALL
    SELECT pg_attrdef.tableoid, oid, client_path, format('INSERT INTO %s (%I) VALUES (%s)', adrelid::regclass, attname,
        pgsnowflake.call_with_path(client_path, 'pg_get_expr', adrelid, adbin))
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum),
        pgsnowflake.get_callers_search_path() AS client_path
    WHERE attgenerated = '' AND attinhcount = 0
        AND (adrelid, adnum) NOT IN (SELECT attrelid, attnum FROM pgsnowflake.list_adopted_columns(plan))
        AND ((adrelid, adnum) IN (SELECT * FROM unnest(plan.key_tables, plan.key_columns))
            OR adrelid IN (SELECT unnest(plan.key_tables)) AND adbin::text ~ format(':funcid %s ', 'lastval'::regproc::oid)
            -- These find a sequence only as they run.
            OR adbin::text ~ format(':funcid (%s|%s) ', 'pg_get_serial_sequence'::regproc::oid,
                'regclass(text)'::regprocedure::oid))
$$;

-- The application's functions that can reach one of the relations: those whose text has its name, or whose signature
-- has its row type, and in turn those whose text has the name of such a function.
CREATE OR REPLACE FUNCTION pgsnowflake.list_related_functions(relations oid[]) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE routine AS MATERIALIZED (
        SELECT pg_proc.oid, (pgsnowflake.tokenize(proname))[1] AS name, coalesce(pg_get_function_sqlbody(pg_proc.oid), prosrc) AS body
        FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
        WHERE pg_proc.oid >= 16384 AND lanname NOT IN ('c', 'internal') AND NOT pg_is_other_temp_schema(pronamespace)
            AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, pg_proc.oid, 'e'))
    ), mention AS MATERIALIZED (
        SELECT DISTINCT oid, name, unnest(pgsnowflake.tokenize(body)) AS token FROM routine
    ), relation AS MATERIALIZED (
        SELECT (pgsnowflake.tokenize(relname))[1] AS token, reltype FROM unnest(relations) AS oid JOIN pg_class USING (oid)
    ), related (oid, name) AS (
        SELECT oid, name FROM mention JOIN relation USING (token)
        UNION
        SELECT routine.oid, name
        FROM relation JOIN pg_type ON pg_type.oid = reltype
            JOIN pg_depend ON refclassid = pg_type.tableoid AND refobjid IN (reltype, typarray)
            JOIN routine ON (classid, objid) = ('pg_proc'::regclass, routine.oid)
        UNION
        SELECT mention.oid, mention.name FROM related JOIN mention ON token = related.name
    )
    SELECT oid FROM related
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_code(plan pgsnowflake.adoption_plan) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    change pgsnowflake.type_change := plan.type_change;
    readers pgsnowflake.type_change := pgsnowflake.plan_type_change(plan.key_tables, plan.key_columns);
    functions oid[] := ARRAY(SELECT pgsnowflake.list_related_functions(
        plan.key_tables || readers.views || ARRAY(SELECT sequence::oid FROM pgsnowflake.list_old_sequences(plan))));
BEGIN
    RETURN json_build_object('client_search_path', pgsnowflake.get_callers_search_path(),
        'columns', ARRAY(
            -- Without a valid node there is no sample, and another finding says so.
            WITH key AS MATERIALIZED (
                SELECT *, coalesce((pgsnowflake.make_sample_ids(plan.keys[ordinality]))[1], 1::bigint << 60) AS sample
                FROM unnest(plan.keys) WITH ORDINALITY)
            SELECT DISTINCT ON (stored.attrelid, stored.attnum) json_build_object(
                'table', stored.attrelid::bigint, 'number', stored.attnum, 'key_table', rel::bigint, 'key_number', key.attnum,
                'sample', sample::text,
                'new_type', CASE WHEN (stored.attrelid, stored.attnum) IN (SELECT * FROM unnest(change.tables, change.columns))
                    THEN 'int8'::regtype::bigint END,
                'gets_default', (stored.attrelid, stored.attnum) IN (SELECT attrelid, attnum FROM pgsnowflake.list_adopted_columns(plan)))
            FROM key, unnest(key_tables, key_columns) AS stored (attrelid, attnum)
            ORDER BY stored.attrelid, stored.attnum, key.ordinality),
        'sequences', ARRAY(
            SELECT json_build_object('oid', sequence::bigint, 'is_dropped', is_dropped)
            FROM pgsnowflake.list_old_sequences(plan)),
        'definitions', ARRAY(
            SELECT json_build_object('class', class::bigint, 'oid', object::bigint, 'sql', sql, 'path', search_path,
                'is_recreated', object IN (SELECT unnest(change.views || change.policies || change.triggers)))
            FROM pgsnowflake.list_definitions(plan, readers, pgsnowflake.get_definition_path(readers))),
        'triggers', ARRAY(
            SELECT json_build_object('function', tgfoid::bigint, 'table', tgrelid::bigint, 'table_name', relname,
                'schema_name', nspname, 'transition_tables', array_remove(ARRAY[tgoldtable, tgnewtable], NULL),
                'arguments', ARRAY(
                    -- Each argument ends with a zero byte.
                    SELECT convert_from(decode(match[1], 'hex'), getdatabaseencoding())
                    FROM regexp_matches(encode(tgargs, 'hex'), '((?:(?!00)..)*)00', 'g') AS match),
                'is_conditional', tgqual IS NOT NULL OR tgenabled IN ('D', 'R') OR cardinality(tgattr::smallint[]) > 0,
                'is_shared', tgfoid IN (
                    SELECT pg_proc.oid FROM pg_proc JOIN pg_trigger ON tgfoid = pg_proc.oid WHERE tgparentid = 0
                    GROUP BY pg_proc.oid HAVING count(DISTINCT tgrelid) > 1 AND prosrc ~* 'tg_(table|rel|name|argv)'),
                -- The bits of pg_trigger.h are ROW, BEFORE, INSERT, DELETE and UPDATE, from the lowest.
                'is_before_insert', tgtype & 7 = 7, 'null_row', CASE tgtype & 28 WHEN 4 THEN 'old' WHEN 8 THEN 'new' END)
            FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE tgfoid >= 16384 AND tgparentid = 0 AND NOT pg_is_other_temp_schema(relnamespace)
                AND (tgrelid IN (SELECT unnest(plan.key_tables || readers.views)) OR tgfoid IN (SELECT unnest(functions)))
            ORDER BY pg_trigger.oid),
        -- A function with a parameter of a pseudo-type is analyzed only for its callers' types.
        'functions', ARRAY(
            SELECT oid::bigint FROM unnest(functions) AS oid JOIN pg_proc USING (oid)
            WHERE prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
                AND NOT EXISTS (SELECT FROM pg_type WHERE pg_type.oid = ANY (proargtypes) AND typtype = 'p')
            ORDER BY oid));
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_parameters(function pg_catalog.pg_proc)
    RETURNS TABLE (number integer, name text, data_type oid, mode "char") IMMUTABLE LANGUAGE plpgsql
    SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT ordinality::integer, coalesce(listed.name, ''), type, coalesce(listed.mode, 'i')
    FROM unnest(function.proargnames, coalesce(function.proallargtypes, function.proargtypes::oid[]), function.proargmodes)
        WITH ORDINALITY AS listed (name, type, mode);
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.describe_function(function oid) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    identifier CONSTANT text := '(?:"[^"]+"|[^[:space:][:punct:]]|[_$])+';
BEGIN
    RETURN json_build_object('name', proname, 'language', lanname, 'is_in_extension', is_in_extension,
        'schema', pronamespace::regnamespace, 'result_type', prorettype::bigint,
        'search_path', (SELECT option_value FROM pg_options_to_table(proconfig) WHERE option_name = 'search_path'),
        'source', CASE WHEN lanname IN ('sql', 'plpgsql') AND NOT is_in_extension THEN coalesce(regexp_replace(regexp_replace(
            pg_get_function_sqlbody(function), '^RETURN', 'SELECT'), '^BEGIN ATOMIC(.*)END$', chr(92) || '1'), prosrc) END,
        'parameters', ARRAY(
            SELECT json_build_object('name', name, 'data_type', data_type::bigint, 'is_input', mode IN ('i', 'b', 'v'),
                'is_output', mode IN ('o', 'b', 't'))
            FROM pgsnowflake.list_parameters(pg_proc)),
        'type_references', ARRAY(
            SELECT json_build_object('variable', (parse_ident(match[1], false))[1], 'table', rtrim(match[2], '.'),
                'name', (parse_ident(match[3], false))[1])
            FROM regexp_matches(prosrc, format('(%1$s)[[:space:]]+(?:constant[[:space:]]+)?((?:%1$s[.])*)(%1$s)[[:space:]]*%%[[:space:]]*type',
                identifier), 'gi') AS match
            WHERE prosrc ~* '%[[:space:]]*type' AND match[1] !~ '^[0-9$]' AND match[3] !~ '^[0-9$]'))
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang,
        LATERAL (SELECT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, function, 'e')))
            AS membership (is_in_extension)
    WHERE pg_proc.oid = function;
END
$$;
