-- Verifies that recreated objects use what they used before. PostgreSQL records a dependency on every function,
-- operator and relation that is not built in, so a name that resolves differently adds or removes one.

-- Returns no row unless the object is a function, an operator or a relation.
CREATE OR REPLACE FUNCTION pgsnowflake.describe_binding(caller text, class oid, object oid)
    RETURNS SETOF pgsnowflake.binding STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT caller, named.*, class = 'pg_operator'::regclass, pg_describe_object(class, object, 0)
    FROM (
        SELECT pronamespace, proname, proowner FROM pg_proc WHERE class = 'pg_proc'::regclass AND oid = object
        UNION ALL
        SELECT oprnamespace, oprname, oprowner FROM pg_operator WHERE class = 'pg_operator'::regclass AND oid = object
        UNION ALL
        SELECT relnamespace, relname, relowner FROM pg_class WHERE class = 'pg_class'::regclass AND oid = object
    ) AS named;
END
$$;

-- From the pairs of a catalog and an OID that src/ddl/flow has found in one definition.
CREATE OR REPLACE FUNCTION pgsnowflake.parse_bindings(pairs json) RETURNS pgsnowflake.binding[]
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT pgsnowflake.describe_binding('', (pair ->> 0)::oid, (pair ->> 1)::oid) FROM json_array_elements(pairs) AS pair)
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_bindings(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.binding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH recreated (class, object) AS (
        SELECT 'pg_policy'::regclass::oid, unnest(change.policies)
        UNION
        SELECT 'pg_trigger'::regclass, unnest(change.triggers)
        UNION
        -- A view's query, defaults, indexes and statistics objects.
        SELECT classid, objid FROM unnest(change.views) AS view, LATERAL (
            SELECT * FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, view) OFFSET 0) AS part
    )
    SELECT binding.*
    FROM recreated, LATERAL (
        SELECT DISTINCT refclassid, refobjid FROM pg_depend
        WHERE (classid, objid) = (class, object) AND (deptype = 'n' OR refclassid <> 'pg_class'::regclass)) AS used,
        pgsnowflake.describe_binding(pg_describe_object(class, object, 0), refclassid, refobjid) AS binding
$$;

-- A call may move to an overload for bigint in the same schema, if a role that could replace the old function owns it.
CREATE OR REPLACE FUNCTION pgsnowflake.find_binding_change(old_bindings pgsnowflake.binding[],
        new_bindings pgsnowflake.binding[])
    RETURNS text STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT ltrim(format('%s would %s %s', caller, CASE WHEN new.description IS NULL THEN 'stop using' ELSE 'use' END,
        coalesce(new.description, min(old.description))))
    FROM unnest(old_bindings) AS old FULL JOIN unnest(new_bindings) AS new USING (caller, schema, name)
    GROUP BY caller, schema, name, new.description
    HAVING bool_or(pg_has_role(new.owner, old.owner, 'USAGE')) IS NOT TRUE ORDER BY 1 LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.check_bindings(change pgsnowflake.type_change,
        old_bindings pgsnowflake.binding[])
    RETURNS void STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    difference text := pgsnowflake.find_binding_change(old_bindings,
        ARRAY(SELECT pgsnowflake.list_bindings(pgsnowflake.plan_type_change(change.tables, change.columns))));
BEGIN
    IF difference IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot make the key a bigint: %s', difference),
            HINT = 'Drop the overload that takes a bigint, or remove its schema from search_path.';
    END IF;
END
$$;
