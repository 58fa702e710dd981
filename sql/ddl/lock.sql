-- The queries of src/ddl/locks.rs.

CREATE OR REPLACE FUNCTION pgsnowflake.has_lock_conflict(mode text, other_mode text) RETURNS boolean
    IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_has_lock_conflict';

-- One row for each other transaction that blocks one of these locks. Before 18, GRANT locks only a catalog row.
CREATE OR REPLACE FUNCTION pgsnowflake.list_lock_blockers(relations oid[], modes text[])
    RETURNS TABLE (transaction text, pid integer, relation oid, description text, is_autovacuum boolean)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_stat_clear_snapshot();
    WITH held AS MATERIALIZED (
        SELECT * FROM pg_locks WHERE granted AND pid IS DISTINCT FROM pg_backend_pid()
    ), required (relation, mode) AS (
        SELECT * FROM unnest(relations, modes)
    )
    SELECT transaction, pid, relation,
        format('%s, on which %s holds %s', relation::regclass, coalesce('process ' || pid, 'a prepared transaction'), mode),
        -- Only an autovacuum worker has no user.
        pid > 0 AND EXISTS (SELECT FROM pg_stat_get_activity(blocker.pid) WHERE usesysid IS NULL)
    FROM (
        SELECT virtualtransaction, pid, min(relation), (array_agg(mode ORDER BY relation))[1]
        FROM (
            SELECT virtualtransaction, pid, relation, held.mode FROM required JOIN held USING (relation)
            WHERE locktype = 'relation' AND pgsnowflake.has_lock_conflict(required.mode, held.mode)
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            UNION ALL
            SELECT virtualtransaction, pid, oid, 'an uncommitted change'
            FROM required JOIN pg_class ON oid = required.relation JOIN held ON transactionid = pg_class.xmax
            WHERE required.mode = 'AccessExclusiveLock' AND held.mode = 'ExclusiveLock'
        ) AS conflict GROUP BY virtualtransaction, pid
    ) AS blocker (transaction, pid, relation, mode) ORDER BY pid
$$;

-- Whether a process waits for this transaction, directly or through others.
CREATE OR REPLACE FUNCTION pgsnowflake.is_waiting_for_caller(pid integer) RETURNS boolean
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE awaited (process) AS (SELECT pid UNION SELECT unnest(pg_blocking_pids(process)) FROM awaited)
    SELECT pg_backend_pid() IN (TABLE awaited)
$$;

-- For update scripts. The caller must own the relations.
CREATE OR REPLACE FUNCTION pgsnowflake.lock_exclusively(relations regclass[]) RETURNS void
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_lock_exclusively_wrapper';

CREATE OR REPLACE FUNCTION pgsnowflake.check_table_owner(rel regclass) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    -- The generated DDL does not qualify the name of a temporary table.
    ELSIF EXISTS (
        SELECT FROM pg_class WHERE relnamespace = pg_my_temp_schema() AND pg_my_temp_schema() <> 0
            AND oid IN (SELECT pgsnowflake.list_inheritors(rel))
            AND NOT pgsnowflake.call_with_path(pgsnowflake.get_callers_search_path(), 'pg_table_is_visible', oid)::boolean)
    THEN
        RAISE object_not_in_prerequisite_state USING HINT = 'Put pg_temp first in search_path.',
            MESSAGE = format('temporary table %s or a partition of it is hidden by another table of the same name', rel);
    END IF;
END
$$;
