-- The privileges that the statements of a type change need, and that their roles lack.

CREATE OR REPLACE FUNCTION pgsnowflake.list_missing_privileges(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH caller AS (
        SELECT oid AS caller, rolsuper AS is_superuser FROM pg_roles WHERE rolname = current_user
    ), changed AS MATERIALIZED (
        SELECT tableoid AS class, * FROM pg_class WHERE oid = ANY (change.tables || change.views
            || ARRAY(SELECT rel FROM pgsnowflake.list_policies_and_triggers(change)))
    ), mode AS MATERIALIZED (
        SELECT pgsnowflake.must_alter_as_owner(change) AS as_owner
    ), altered AS MATERIALIZED (
        -- The table's functions must run as its owner, so the owner alters the table, even if a superuser calls.
        SELECT attrelid, attnum, relnamespace, CASE WHEN as_owner THEN relowner ELSE caller END AS role, as_owner
        FROM unnest(change.tables, change.columns) AS narrow (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum) JOIN pg_class ON oid = attrelid AND attinhcount = 0, caller, mode
        WHERE as_owner OR pg_has_role(relowner, 'USAGE')
    )
    SELECT 'error', pg_describe_object(class, oid, 0), format('belongs to %s, and must change too', relowner::regrole),
        'Call it as a role that owns everything that uses the key, or as a superuser.', '42501'
    FROM changed WHERE NOT pg_has_role(relowner, 'USAGE')
    UNION
    SELECT 'error', pg_describe_object(tableoid, oid, 0), format('belongs to %s, and must change too', stxowner::regrole),
        'Call it as a role that owns everything that uses the key, or as a superuser.', '42501'
    FROM pg_statistic_ext WHERE NOT pg_has_role(stxowner, 'USAGE') AND oid IN (
        SELECT objid FROM pgsnowflake.list_dependents(change.tables, change.columns, change.views)
        WHERE classid = 'pg_statistic_ext'::regclass)
    UNION
    SELECT 'error', pg_describe_object(class, oid, 0),
        format('cannot be recreated, since %s may not create in its schema', role::regrole),
        format('GRANT CREATE ON SCHEMA %s TO %s;', relnamespace::regnamespace, role::regrole), '42501'
    FROM changed, caller, unnest(ARRAY[relowner, caller]) AS role
    WHERE oid IN (SELECT unnest(change.views)) AND CASE WHEN NOT has_schema_privilege(role, relnamespace, 'CREATE')
        THEN NOT is_superuser OR pgsnowflake.find_definition_owner(class, oid, oid) IS NOT NULL END
    UNION
    SELECT 'error', pg_describe_object(class, oid, 0), format('is in a schema that %s may not use', caller::regrole),
        format('GRANT USAGE ON SCHEMA %s TO %s;', relnamespace::regnamespace, caller::regrole), '42501'
    FROM changed, caller WHERE pg_has_role(relowner, 'USAGE') AND NOT has_schema_privilege(relnamespace, 'USAGE')
    UNION
    SELECT 'error', pg_describe_object(pg_class.tableoid, pg_class.oid, 0),
        format('cannot be recreated, since %s may not create in its tablespace', caller::regrole),
        format('GRANT CREATE ON TABLESPACE %I TO %s;', spcname, caller::regrole), '42501'
    FROM pg_class JOIN pg_tablespace ON pg_tablespace.oid = reltablespace, caller
    WHERE NOT has_tablespace_privilege(pg_tablespace.oid, 'CREATE') AND pg_class.oid = ANY (change.views
        || ARRAY(SELECT index FROM pgsnowflake.list_recreated_indexes(change))
        || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (change.views)))
    UNION
    SELECT 'error', pg_describe_object(tableoid, oid, 0),
        format('cannot be recreated, since you may not execute %s', tgfoid::regprocedure),
        format('GRANT EXECUTE ON FUNCTION %s TO %s;', tgfoid::regprocedure, caller::regrole), '42501'
    FROM pg_trigger, caller
    WHERE oid = ANY (change.triggers) AND tgparentid = 0 AND NOT has_function_privilege(tgfoid, 'EXECUTE')
    UNION
    SELECT 'error', pg_describe_object('pg_class'::regclass, attrelid, 0),
        format(CASE WHEN as_owner THEN 'has constraints or indexes that must run as its owner, %s, who %s'
            ELSE 'cannot be altered by %s, who %s' END, role::regrole, problem), fix, '42501'
    FROM altered, LATERAL (
        SELECT format('may not use schema %s', relnamespace::regnamespace),
            format('GRANT USAGE ON SCHEMA %s TO %s;', relnamespace::regnamespace, role::regrole)
        WHERE as_owner AND NOT has_schema_privilege(role, relnamespace, 'USAGE')
        UNION ALL
        SELECT format('does not own %s', member::regclass), 'Give that table the same owner.'
        FROM pgsnowflake.list_inheritors(attrelid) AS member
        WHERE as_owner AND NOT pg_has_role(role, (SELECT relowner FROM pg_class WHERE oid = member), 'USAGE')
        UNION ALL
        SELECT format('may not reference %s', confrelid::regclass),
            format('GRANT REFERENCES ON %s TO %s;', confrelid::regclass, role::regrole)
        FROM pg_constraint, unnest(confkey) AS referenced
        WHERE conrelid = attrelid AND attnum = ANY (conkey) AND conparentid = 0
            AND NOT has_column_privilege(role, confrelid, referenced, 'REFERENCES')
        OFFSET 0
    ) AS missing (problem, fix)
    UNION
    SELECT 'warning', pg_describe_object(tableoid, oid, 0),
        'belongs to another role, so open connections keep its old plans',
        'If it reads the key, it fails in those until they reconnect or run DISCARD PLANS.', '42804'
    FROM pg_proc WHERE oid IN (SELECT pgsnowflake.list_functions_to_recompile(change)) AND NOT pg_has_role(proowner, 'USAGE')
    ORDER BY 2, 3
$$;
