-- A registry that fails over or is restored may have lost its latest changes. This file detects that, and applies the
-- policy of src/model/lease/recovery.rs.

CREATE OR REPLACE FUNCTION pgsnowflake.plan_recovery(nodes text, now timestamptz, last_change timestamptz) RETURNS text
    IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_plan_recovery';
CREATE OR REPLACE FUNCTION pgsnowflake.compute_server_lease_limit(age_ms bigint) RETURNS bigint
    IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_server_lease_limit';
CREATE OR REPLACE FUNCTION pgsnowflake.compute_recovery_margin(duration_ms bigint) RETURNS bigint
    IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_recovery_margin';
CREATE OR REPLACE FUNCTION pgsnowflake.get_storage_identity() RETURNS text
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_storage_identity';
CREATE OR REPLACE FUNCTION pgsnowflake.get_recovery_end() RETURNS timestamptz
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_promoted_at';

-- The registry has lost nothing if either value is as it was at the last call. `postmaster` survives a backend's crash.
-- `storage` survives a clean restart and nothing else: PostgreSQL resets its statistics after any other shutdown, even if
-- pg_resetwal hides that. A copy of the database has another OID.
CREATE OR REPLACE FUNCTION pgsnowflake.identify_registry(OUT postmaster text, OUT storage text)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT concat_ws(' ', oid, extract(epoch FROM pg_postmaster_start_time())),
        concat_ws(' ', oid, extract(epoch FROM (pg_stat_get_archiver()).stats_reset), pgsnowflake.get_storage_identity())
    INTO postmaster, storage FROM pg_database WHERE datname = current_database();
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.needs_recovery() RETURNS boolean
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT EXISTS (SELECT FROM pgsnowflake.snowflake_sentinel AS recorded, pgsnowflake.identify_registry() AS actual
        WHERE recorded.postmaster = actual.postmaster OR recorded.storage = actual.storage)
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.write_sentinel() RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO pgsnowflake.snowflake_sentinel SELECT true, * FROM pgsnowflake.identify_registry()
    ON CONFLICT (present) DO UPDATE SET postmaster = excluded.postmaster, storage = excluded.storage
$$;

-- Quarantines the nodes of leases that may have been lost. It must run before any other change. An error's hint names it.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_recover() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    actual record := pgsnowflake.identify_registry();
BEGIN
    -- An empty table may be waiting for a restore.
    IF EXISTS (SELECT FROM pgsnowflake.snowflake_sentinel WHERE (postmaster, storage) = (actual.postmaster, actual.storage))
        OR NOT EXISTS (TABLE pgsnowflake.snowflake_nodes)
    THEN
        RETURN;
    END IF;
    -- Other callers wait here until the first one has committed.
    LOCK TABLE pgsnowflake.snowflake_sentinel IN EXCLUSIVE MODE;
    PERFORM pgsnowflake.quarantine_nodes(pgsnowflake.truncate_to_ms(clock_timestamp()), greatest(max(changed), 'epoch'))
    FROM pgsnowflake.snowflake_nodes HAVING pgsnowflake.needs_recovery();
    PERFORM pgsnowflake.write_sentinel();
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.quarantine_nodes(now timestamptz, last_change timestamptz) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH pools AS (
        SELECT array_agg(datacenter ORDER BY position) AS datacenters, array_agg(machine ORDER BY position) AS machines,
            json_agg(json_build_object(
                'is_server_node', pool IS NOT DISTINCT FROM server_pool,
                'max_lease_ms', pgsnowflake.to_ms(longest),
                'free_at', pgsnowflake.to_unix_ms(ends),
                'lease', CASE WHEN token_hash IS NOT NULL
                    THEN ARRAY[pgsnowflake.to_unix_ms(starts), pgsnowflake.to_unix_ms(coalesce(expires, ends))] END
            ) ORDER BY position) AS records
        FROM (
            SELECT *, row_number() OVER (ORDER BY lot, ends, datacenter, machine) AS position
            FROM pgsnowflake.snowflake_nodes
        ) AS free_list
        GROUP BY pool
    ), plan AS MATERIALIZED (
        SELECT datacenter, machine, keeps_token, is_shuffled, timestamptz 'epoch' + quarantine_end * interval '1 ms' AS until
        FROM pools, ROWS FROM (
            unnest(datacenters), unnest(machines),
            json_to_recordset(pgsnowflake.plan_recovery(records::text, now, last_change)::json)
                AS (quarantine_end bigint, keeps_token boolean, is_shuffled boolean)
        ) AS nodes (datacenter, machine, quarantine_end, keeps_token, is_shuffled)
    )
    UPDATE pgsnowflake.snowflake_nodes AS node
    SET token_hash = CASE WHEN keeps_token THEN token_hash END, expires = coalesce(expires, ends),
        held_back = greatest(held_back, until), ends = greatest(ends, until), changed = greatest(now, last_change),
        lot = CASE WHEN is_shuffled THEN gen_random_uuid() END
    FROM plan WHERE (node.datacenter, node.machine) = (plan.datacenter, plan.machine)
$$;

-- A failover or a restore may have lost a call of snowflake_add_nodes, and the leases that followed it. So when nodes are
-- added just after one, half of the nodes added since then are quarantined too, and one more for each older free node.
CREATE OR REPLACE FUNCTION pgsnowflake.quarantine_new_nodes(pool text) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgsnowflake.snowflake_nodes AS node
    SET held_back = greatest(held_back, until), ends = greatest(ends, until), lot = NULL
    FROM (
        SELECT datacenter, machine, row_number() OVER (ORDER BY datacenter, machine) <= count(*) OVER () / 2 + (
                SELECT count(*) FROM pgsnowflake.snowflake_nodes
                WHERE pool = $1 AND changed > '-infinity' AND ends <= clock_timestamp()) AS is_next,
            pgsnowflake.truncate_to_ms(recovery_end) + longest
                + pgsnowflake.compute_recovery_margin(pgsnowflake.to_ms(longest)) * interval '1 ms' AS until
        FROM pgsnowflake.get_recovery_end() AS recovery_end, pgsnowflake.snowflake_nodes
        WHERE recovery_end IS NOT NULL AND pool = $1 AND changed = '-infinity'
    ) AS added
    WHERE (node.datacenter, node.machine) = (added.datacenter, added.machine) AND is_next AND until > clock_timestamp()
$$;

-- Rows that are loaded into a running registry come from a restore. A node's pool and maximum duration must not
-- change before recovery has used them to compute the quarantine.
CREATE OR REPLACE FUNCTION pgsnowflake.check_node_change() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        DELETE FROM pgsnowflake.snowflake_sentinel;
    ELSIF pgsnowflake.needs_recovery() THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the registry may have lost leases, and has not yet recovered',
            HINT = 'First run SELECT pgsnowflake.snowflake_recover().';
    END IF;
    RETURN NULL;
END
$$;
