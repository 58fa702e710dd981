-- What depends on a column's type. These queries use pg_depend's indexes, so their cost grows with the number of
-- dependents, not with the size of the catalog.

-- The columns that store the key's values: the key, the columns that reference it, transitively, and the same columns
-- throughout each partition or inheritance tree.
CREATE OR REPLACE FUNCTION pgsnowflake.list_key_columns(rel oid, col smallint) RETURNS SETOF pg_catalog.pg_attribute
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    WITH RECURSIVE key_column (relation, ordinal, name) AS (
        SELECT attrelid, attnum, attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, col)
        UNION
        SELECT next.* FROM key_column, LATERAL (
            SELECT attrelid, attnum, attname
            FROM pg_depend
                JOIN pg_constraint ON (pg_constraint.tableoid, pg_constraint.oid) = (classid, objid)
                JOIN pg_attribute ON (attrelid, attnum) = (conrelid, conkey[array_position(confkey, ordinal)])
            WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, relation, ordinal) AND confrelid = relation
            UNION ALL
            SELECT attrelid, attnum, attname FROM pg_attribute
            WHERE attname = name AND attrelid = ANY (
                ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relation)
                || ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = relation))
        ) AS next
    )
    SELECT pg_attribute.* FROM key_column JOIN pg_attribute ON (attrelid, attnum) = (relation, ordinal)
    ORDER BY attrelid <> rel, attrelid, attnum
$$;

-- The rows of pg_depend for all that uses one of the columns, one of the views, or such a view's row type.
CREATE OR REPLACE FUNCTION pgsnowflake.list_dependents(tables oid[], columns smallint[], views oid[])
    RETURNS SETOF pg_catalog.pg_depend
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    SELECT pg_depend.*
    FROM unnest(tables, columns) AS given (relation, attnum)
        JOIN pg_depend ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, relation, attnum)
    UNION ALL
    SELECT pg_depend.*
    FROM unnest(views) AS view
        JOIN pg_class ON pg_class.oid = view
        JOIN pg_type ON pg_type.oid = reltype,
        LATERAL (VALUES (pg_class.tableoid, view), (pg_type.tableoid, reltype), (pg_type.tableoid, typarray))
            AS used (class, object)
        JOIN pg_depend ON (refclassid, refobjid) = (class, object)
    WHERE deptype <> 'i'
$$;

-- The objects that store or compute a row of one of the tables, also inside an array, a domain or another row. The rules are
-- those of find_composite_type_dependencies, which rejects a rewrite for them. `rel` is the table.
CREATE OR REPLACE FUNCTION pgsnowflake.list_row_type_users(tables oid[])
    RETURNS TABLE (classid oid, objid oid, objsubid integer, rel oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    WITH RECURSIVE used (classid, objid, objsubid, rel, type, container) AS (
        SELECT NULL::oid, NULL::oid, NULL::integer, oid, NULL::oid, reltype FROM pg_class WHERE oid = ANY (tables)
        UNION
        SELECT link.classid, link.objid, link.objsubid, rel, container, CASE link.classid
            WHEN 'pg_type'::regclass THEN link.objid
            WHEN 'pg_class'::regclass
                THEN (SELECT reltype FROM pg_class WHERE oid = link.objid AND relkind IN ('v', 'c')) END
        FROM used, LATERAL (
            SELECT * FROM pg_depend WHERE (refclassid, refobjid) = ('pg_type'::regclass, container) OFFSET 0) AS link
    )
    SELECT DISTINCT classid, objid, objsubid, rel
    FROM used, format(':(consttype|paramtype|resulttype|row_typeid|array_typeid) %s ', type) AS pattern
    WHERE (container IS NULL OR classid = 'pg_type'::regclass)
        AND classid NOT IN ('pg_operator'::regclass, 'pg_cast'::regclass) AND CASE
        -- These releases reject only stored rows.
        WHEN current_setting('server_version_num')::integer
            <@ '{[150000,150020), [160000,160016), [170000,170012), [180000,180007)}'::int4multirange
        THEN classid = 'pg_class'::regclass AND (SELECT relkind <> 'f' FROM pg_class WHERE oid = objid)
        -- A function's signature and a domain's own type are exempt.
        WHEN classid = 'pg_proc'::regclass
            THEN (SELECT concat(prosqlbody, proargdefaults) ~ pattern FROM pg_proc WHERE oid = objid)
        WHEN classid = 'pg_type'::regclass THEN (SELECT typdefaultbin::text ~ pattern FROM pg_type WHERE oid = objid)
        WHEN classid = 'pg_constraint'::regclass THEN (SELECT conbin::text ~ pattern FROM pg_constraint WHERE oid = objid)
        ELSE true END
$$;

-- The view or materialized view that this object is, or is the query of.
CREATE OR REPLACE FUNCTION pgsnowflake.find_view(class oid, object oid) RETURNS oid
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF class = 'pg_rewrite'::regclass THEN
        RETURN (SELECT ev_class FROM pg_rewrite WHERE oid = object AND rulename = '_RETURN');
    ELSIF class = 'pg_class'::regclass THEN
        RETURN (SELECT oid FROM pg_class WHERE oid = object AND relkind IN ('v', 'm'));
    END IF;
    RETURN NULL;
END
$$;

-- Each of these views with each other view that uses it or its row type.
CREATE OR REPLACE FUNCTION pgsnowflake.list_view_edges(views oid[]) RETURNS TABLE (used oid, dependent oid)
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT pg_class.oid, view
    FROM pg_class, LATERAL (VALUES (pg_class.tableoid, pg_class.oid), ('pg_type'::regclass, reltype),
            ('pg_type'::regclass, (SELECT typarray FROM pg_type WHERE pg_type.oid = reltype))) AS part (class, object),
        LATERAL (SELECT pgsnowflake.find_view(classid, objid) FROM pg_depend
                 WHERE (refclassid, refobjid) = (class, object) OFFSET 0) AS found (view)
    WHERE pg_class.oid = ANY (views) AND view <> pg_class.oid;
END
$$;

-- Each node comes after those that have an edge to it. The nodes in or after a cycle come last.
CREATE OR REPLACE FUNCTION pgsnowflake.sort_topologically(nodes oid[], sources oid[], targets oid[]) RETURNS oid[]
    IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_sort_topologically_wrapper';

-- What must be recreated if these columns change their type.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_type_change(tables oid[], columns smallint[]) RETURNS pgsnowflake.type_change
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    change pgsnowflake.type_change := ROW(coalesce(tables, '{}'), coalesce(columns, '{}'), '{}', '{}', '{}');
    views oid[];
BEGIN
    IF change.tables = '{}' THEN
        RETURN change;
    END IF;
    views := ARRAY(
        WITH RECURSIVE found (view) AS (
            SELECT pgsnowflake.find_view(classid, objid) FROM pgsnowflake.list_dependents(tables, columns, NULL)
            UNION
            SELECT pgsnowflake.find_view(classid, objid) FROM pgsnowflake.list_row_type_users(tables)
            UNION
            SELECT dependent FROM found, pgsnowflake.list_view_edges(ARRAY[view])
        )
        SELECT view FROM found WHERE view IS NOT NULL);
    SELECT pgsnowflake.sort_topologically(views, coalesce(array_agg(used), '{}'), coalesce(array_agg(dependent), '{}'))
    INTO change.views FROM pgsnowflake.list_view_edges(views);

    SELECT coalesce(array_agg(DISTINCT objid) FILTER (WHERE classid = 'pg_policy'::regclass), '{}'),
        coalesce(array_agg(DISTINCT objid) FILTER (WHERE classid = 'pg_trigger'::regclass), '{}')
    INTO change.policies, change.triggers
    FROM (
        SELECT classid, objid FROM pgsnowflake.list_dependents(tables, columns, views)
        UNION ALL
        SELECT classid, objid FROM pgsnowflake.list_row_type_users(tables)
    ) AS dependents;
    RETURN change;
END
$$;

-- The indexes that ALTER COLUMN TYPE drops and creates again, each with its constraint if it has one.
CREATE OR REPLACE FUNCTION pgsnowflake.list_recreated_indexes(change pgsnowflake.type_change)
    RETURNS TABLE (index oid, owning_constraint oid) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT index, min(owning_constraint)
    FROM pgsnowflake.list_dependents(change.tables, change.columns, NULL), LATERAL (
        SELECT conindid, oid FROM pg_constraint
        WHERE (classid, objid) = (tableoid, oid) AND contype IN ('p', 'u', 'x')
        UNION ALL
        SELECT indexrelid, NULL FROM pg_index WHERE (classid, objid) = ('pg_class'::regclass, indexrelid)
        OFFSET 0
    ) AS found (index, owning_constraint) GROUP BY index
$$;

-- The policies and triggers to recreate, with their tables. A partition's copy of a trigger comes with the original.
CREATE OR REPLACE FUNCTION pgsnowflake.list_policies_and_triggers(change pgsnowflake.type_change)
    RETURNS TABLE (class oid, object oid, rel oid) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT tableoid, oid, polrelid FROM pg_policy WHERE oid = ANY (change.policies)
    UNION ALL
    SELECT tableoid, oid, tgrelid FROM pg_trigger WHERE oid = ANY (change.triggers) AND tgparentid = 0
    ORDER BY 2
$$;

-- The tables at both ends of the foreign keys that are validated again, and the tables of the widened columns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_linked_tables(change pgsnowflake.type_change) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(change.tables)
    UNION
    SELECT unnest(ARRAY[conrelid, confrelid])
    FROM pgsnowflake.list_dependents(change.tables, change.columns, NULL)
        JOIN pg_constraint ON (pg_constraint.tableoid, oid) = (classid, objid)
    WHERE contype = 'f'
$$;

-- What each populated materialized view among these reads, directly or through plain views.
CREATE OR REPLACE FUNCTION pgsnowflake.list_refresh_sources(views oid[]) RETURNS TABLE (view oid, source oid, direct boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE reads (view, source, direct) AS (
        SELECT oid, oid, false FROM pg_class WHERE oid = ANY (views) AND relkind = 'm' AND relispopulated
        UNION
        SELECT view, refobjid, source = view
        FROM reads
            JOIN pg_class ON pg_class.oid = source AND (relkind = 'v' OR source = view)
            JOIN pg_rewrite ON ev_class = source AND rulename = '_RETURN'
            JOIN pg_depend ON (classid, objid, refclassid) = (pg_rewrite.tableoid, pg_rewrite.oid, pg_class.tableoid)
    )
    SELECT view, source, bool_or(direct) FROM reads WHERE source <> view GROUP BY view, source
$$;

-- ALTER COLUMN TYPE validates the column's CHECK constraints as the current role. One that is not immutable can run any
-- SQL even through built-in functions, which pg_depend does not record.
CREATE OR REPLACE FUNCTION pgsnowflake.must_alter_as_owner(change pgsnowflake.type_change) RETURNS boolean
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgsnowflake.has_user_code(ARRAY(SELECT pgsnowflake.list_linked_tables(change))) OR EXISTS (
        SELECT FROM pgsnowflake.list_dependents(change.tables, change.columns, NULL)
            JOIN pg_constraint ON (pg_constraint.tableoid, oid) = (classid, objid),
            regexp_matches(conbin::text, 'funcid ([0-9]+)', 'g') AS function
        WHERE (SELECT provolatile <> 'i' FROM pg_proc WHERE oid = function[1]::oid))
$$;
