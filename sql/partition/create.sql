-- The queries of src/ddl/partition.rs.

-- Only what no partition covers is created, so a change of step or time zone leaves no gap and no overlap. `ids` is the
-- union of the ranges, or null if there are none. New partitions copy the settings of `sibling`.
--
-- The parent must be locked against all clients if the default partition has, or may be about to get, rows in the new
-- ranges: a statement that had already chosen that partition would fail, or miss those rows.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_partitions(rel regclass, start_time timestamptz, end_time timestamptz,
        step interval, layout snowflake_layout, time_zone text, schema_name name, OUT ranges int8range[],
        OUT suffixes text[], OUT ids int8multirange, OUT sibling oid, OUT schema regnamespace, OUT has_rows_to_move boolean,
        OUT blocks_clients boolean)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    covered int8multirange;
BEGIN
    SELECT coalesce(range_agg(existing.ids), '{}'), max(partition) FILTER (WHERE ordinal = 1) INTO covered, sibling
    FROM pgsnowflake.list_partition_ranges(rel) AS existing;
    schema := coalesce(quote_ident(schema_name)::regnamespace, (
        SELECT relnamespace FROM pg_class WHERE oid = coalesce(sibling, rel)));
    SELECT array_agg(gap ORDER BY gap), array_agg(suffix ORDER BY gap), range_agg(gap) INTO ranges, suffixes, ids
    FROM pgsnowflake.list_missing_ranges(covered, start_time, end_time, step, time_zone, layout) AS missing (gap, suffix);
    PERFORM pgsnowflake.check_partition_count('create', cardinality(ranges),
        'Use a longer step, or a shorter range in each transaction.');
    has_rows_to_move := pgsnowflake.has_default_rows(rel, ids);
    blocks_clients := has_rows_to_move OR pgsnowflake.find_default_partition(rel) IS NOT NULL
        AND lower(ids) <= @extschema@.snowflake_max(clock_timestamp() + '1 minute', layout);
END
$$;

-- The weaker lock on the parent serializes concurrent calls. `ids` is null if the call only changes the time zone, and
-- `time_zone` is null if it is stored already.
CREATE OR REPLACE FUNCTION pgsnowflake.list_partition_locks(rel oid, ids int8multirange, blocks_clients boolean,
        time_zone text)
    RETURNS SETOF pgsnowflake.relation_lock STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel, CASE WHEN blocks_clients THEN 'AccessExclusiveLock' ELSE 'ShareUpdateExclusiveLock' END
    UNION ALL
    SELECT pgsnowflake.list_inheritors(pgsnowflake.find_default_partition(rel)), 'AccessExclusiveLock' WHERE ids IS NOT NULL
    UNION ALL
    SELECT relation, 'ShareRowExclusiveLock' FROM pgsnowflake.list_foreign_key_tables(ARRAY[rel]) WHERE ids IS NOT NULL
    UNION ALL
    SELECT oid, 'ShareUpdateExclusiveLock' FROM pgsnowflake.find_time_zone_holder(rel, time_zone) AS oid
    WHERE oid IS NOT NULL
$$;

-- Each ATTACH would scan the default partition, unless a constraint proves that it need not. Adding one for all of the
-- ranges takes one scan. A constraint of the user's on the key may prove it already.
CREATE OR REPLACE FUNCTION pgsnowflake.list_default_constraint_toggles(rel regclass, ids int8multirange)
    RETURNS TABLE (add text, drop text) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s ADD CONSTRAINT pg_snowflake_range_check CHECK (NOT (%s))', oid::regclass,
            pgsnowflake.format_range_condition(key.attname, ids)),
        format('ALTER TABLE %s DROP CONSTRAINT pg_snowflake_range_check', oid::regclass)
    FROM pg_class, pgsnowflake.get_partition_key(rel) AS key
    WHERE oid = (SELECT pgsnowflake.find_default_partition(rel)) AND pg_has_role(relowner, 'USAGE') AND NOT EXISTS (
        SELECT FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
        WHERE conrelid = pg_class.oid AND contype = 'c' AND conislocal AND attname = key.attname)
$$;

-- ATTACH adds the indexes, triggers, foreign keys and identity.
CREATE OR REPLACE FUNCTION pgsnowflake.list_attach_statements(rel regclass, child text, ids int8range, code_owner oid)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED INCLUDING STORAGE'
        ' INCLUDING COMPRESSION)%s%s', child, rel, (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam),
        (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = reltablespace)), NULL::oid
    FROM pg_class WHERE oid = rel
    UNION ALL
    SELECT format('ALTER TABLE %s OWNER TO %s', child, relowner::regrole), NULL
    FROM pg_class WHERE oid = rel AND relowner <> quote_ident(current_user)::regrole
    UNION ALL
    SELECT format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%s) TO (%s)', rel, child, lower(ids), upper(ids)),
        code_owner
$$;

-- The policy of a new partition. A query that names a partition gets that partition's policies, not its ancestors', and a
-- copy of theirs would become stale. A policy that hid every row would make dumps and a subscriber's initial copy empty, so
-- this one raises an error. It is declared IMMUTABLE so that the planner evaluates it: an error that depended on the rows
-- would reveal whether any of them matches a condition.
--
-- PostgreSQL checks foreign keys for ADD CONSTRAINT and DETACH with such queries, to which forced row security applies. So
-- the policy admits the owner while it holds a lock of DDL, and could as well disable row security.
CREATE OR REPLACE FUNCTION pgsnowflake.check_partition_access(partition regclass) RETURNS boolean
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = partition) AND EXISTS (
        SELECT FROM pg_locks WHERE (relation, pid) = (partition, pg_backend_pid())
            AND mode IN ('ShareUpdateExclusiveLock', 'ShareRowExclusiveLock', 'AccessExclusiveLock'))
    THEN
        RETURN true;
    END IF;
    RAISE insufficient_privilege USING MESSAGE = format('row security forbids direct access to partition %s', partition),
        HINT = 'Query the partitioned table, or use a role with BYPASSRLS.';
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_row_security_statements(child regclass) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(ARRAY[
        format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY%s', child,
            CASE WHEN bool_or(relforcerowsecurity) THEN ', FORCE ROW LEVEL SECURITY' END),
        format('CREATE POLICY pg_snowflake ON %s USING (pgsnowflake.check_partition_access(%1$L))', child)])
    FROM pg_class WHERE oid = ANY (ARRAY(SELECT pg_partition_ancestors(child))) AND relrowsecurity HAVING count(*) > 0
$$;

CREATE OR REPLACE FUNCTION snowflake_partition(rel regclass, "from" timestamptz, "to" timestamptz, step interval,
        layout snowflake_layout DEFAULT NULL, time_zone text DEFAULT NULL, schema_name name DEFAULT NULL)
    RETURNS SETOF regclass LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_partition_wrapper';
COMMENT ON FUNCTION snowflake_partition(regclass, timestamptz, timestamptz, interval, snowflake_layout, text, name)
    IS 'creates the missing range partitions of an ID column, by calendar step';
