-- The search_path and the role with which generated statements run. src/ddl/sql.rs runs them.

-- The search_path of whoever called the operation.
CREATE OR REPLACE FUNCTION pgsnowflake.get_callers_search_path() RETURNS text
    STABLE RETURN coalesce(pg_catalog.current_setting('pgsnowflake.callers_search_path'::text, true), ''::text);

-- Calls a function of pg_catalog that prints a definition, such as pg_get_viewdef. The result qualifies each name that
-- would resolve to something else on `path`, so it must be executed with that path. `expression` is for pg_get_expr.
CREATE OR REPLACE FUNCTION pgsnowflake.call_with_path(path text, function name, object oid,
        expression pg_catalog.pg_node_tree DEFAULT NULL)
    RETURNS text STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
    SET DateStyle = 'ISO' SET extra_float_digits = 3 AS $$
DECLARE
    query text := format('SELECT pg_catalog.%I(%s$1)', function, CASE function WHEN 'pg_get_expr' THEN '$2, ' END);
    result text;
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE query INTO result USING object, expression;
    RETURN result;
END
$$;

-- The relation that `name` denotes on `path`.
CREATE OR REPLACE FUNCTION pgsnowflake.resolve_relation(path text, name text) RETURNS regclass
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    RETURN pg_catalog.regclass(name);
END
$$;

-- For statements that can be generated only after earlier ones have run. It has no SET clause, so event triggers get the
-- caller's search_path.
CREATE OR REPLACE FUNCTION pgsnowflake.execute_statements(statements text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statement pg_catalog.text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- Runs a statement with no more privileges than the owner of rel has, and returns its first value.
CREATE OR REPLACE FUNCTION pgsnowflake.execute_as_owner(rel oid, statement text) RETURNS cstring
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_as_owner';

-- The same, with the caller's search_path, for a query whose planning or execution can run the table's functions.
CREATE OR REPLACE FUNCTION pgsnowflake.query_as_owner(rel oid, query text) RETURNS text
    STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgsnowflake.execute_as_owner(rel,
        format('SELECT set_config(''search_path'', %L, true); %s', pgsnowflake.get_callers_search_path(), query))::text
$$;

-- Whether this type is a domain or can contain one, so that converting a value to it can run the domain's constraints.
CREATE OR REPLACE FUNCTION pgsnowflake.can_contain_domain(type oid) RETURNS boolean
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT bool_or(typtype NOT IN ('b', 'e')) FROM pg_type
    WHERE oid IN (type, (SELECT typelem FROM pg_type WHERE oid = type))
$$;

-- Whether a constraint, an index or the like on these tables uses code that is not built in. DDL and planning evaluate
-- immutable calls in those, as the current role, so a statement on such a table must run as its owner. Other statements
-- run as the caller, since the owner may lack a privilege that they need, such as CREATE on the schema.
CREATE OR REPLACE FUNCTION pgsnowflake.has_user_code(tables oid[]) RETURNS boolean
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT EXISTS (
        SELECT FROM pg_depend AS attached JOIN pg_depend AS used USING (classid, objid)
        WHERE attached.refclassid = 'pg_class'::regclass AND attached.refobjid = ANY (tables)
            AND classid IN ('pg_constraint'::regclass, 'pg_class'::regclass, 'pg_statistic_ext'::regclass)
            AND used.objsubid = 0 AND CASE used.refclassid
                WHEN 'pg_type'::regclass THEN pgsnowflake.can_contain_domain(used.refobjid)
                ELSE used.refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass) END)
$$;

-- The statements that turn FORCE ROW LEVEL SECURITY off and on again, for those of the tables that the caller owns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_row_security_toggles(tables oid[]) RETURNS TABLE (disable text, enable text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;', oid::regclass),
        format('ALTER TABLE %s FORCE ROW LEVEL SECURITY;', oid::regclass)
    FROM pg_class WHERE oid = ANY (tables) AND relrowsecurity AND relforcerowsecurity AND pg_has_role(relowner, 'USAGE')
    ORDER BY oid
$$;

-- The statement that puts a trigger in its present state, or disables it.
CREATE OR REPLACE FUNCTION pgsnowflake.format_trigger_state(trigger pg_catalog.pg_trigger, disable boolean) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE ONLY %s %s TRIGGER %I;', trigger.tgrelid::regclass,
        CASE WHEN disable OR trigger.tgenabled = 'D' THEN 'DISABLE'
            WHEN trigger.tgenabled = 'R' THEN 'ENABLE REPLICA'
            WHEN trigger.tgenabled = 'A' THEN 'ENABLE ALWAYS'
            ELSE 'ENABLE' END, trigger.tgname)
$$;
