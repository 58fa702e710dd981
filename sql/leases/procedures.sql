-- Leasing, renewing and releasing. No caller may learn of a lease that can still roll back, so each is a procedure that
-- commits by itself. A procedure that commits can have neither SECURITY DEFINER nor a SET clause. So it qualifies every
-- name, and calls a function that runs as the database's owner. It raises errors after COMMIT, so that they
-- do not roll back a recovery.

CREATE OR REPLACE FUNCTION pgsnowflake.is_in_transaction_block() RETURNS boolean
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_in_transaction_block';

CREATE OR REPLACE FUNCTION pgsnowflake.is_commit_replicated() RETURNS boolean
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_is_commit_replicated';

-- A lease worker keeps its connection between renewals, until this shows that it would delay a shutdown or a command.
CREATE OR REPLACE FUNCTION pgsnowflake.is_disconnect_requested() RETURNS boolean
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_is_disconnect_requested';

CREATE OR REPLACE FUNCTION pgsnowflake.reject_unreplicated_lease() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE query_canceled USING MESSAGE = 'the synchronous standbys have not confirmed the lease',
        DETAIL = 'The wait for them was cancelled, so a failover could lose it.',
        HINT = 'Check synchronous_standby_names and pg_stat_replication on the registry, and call again.';
END
$$;

-- Commits, since only a new transaction can choose its isolation level. `routine` names the caller in the error.
CREATE OR REPLACE PROCEDURE pgsnowflake.begin_read_committed(routine text) LANGUAGE plpgsql AS $$
BEGIN
    IF pgsnowflake.is_in_transaction_block() THEN
        RAISE '% cannot run inside a transaction block', routine USING ERRCODE = 'invalid_transaction_termination',
            DETAIL = 'It commits by itself.', HINT = 'Turn autocommit on, and send the CALL alone.';
    END IF;
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
END
$$;

CREATE OR REPLACE PROCEDURE snowflake_lease(pool text, holder text, duration interval DEFAULT NULL,
        INOUT token uuid DEFAULT NULL, INOUT datacenter integer DEFAULT NULL, INOUT machine integer DEFAULT NULL,
        INOUT starts timestamptz DEFAULT NULL, INOUT ends timestamptz DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL pgsnowflake.begin_read_committed('snowflake_lease'::pg_catalog.text);
    SELECT * INTO token, datacenter, machine, starts, ends FROM pgsnowflake.acquire_lease(pool, holder, duration);
    COMMIT;
    IF token IS NULL THEN
        RAISE EXCEPTION 'pool "%" has no free node', pool USING ERRCODE = 'program_limit_exceeded',
            HINT = 'Add nodes with snowflake_add_nodes. pgsnowflake.snowflake_leases shows when each will be free.';
    ELSIF NOT pgsnowflake.is_commit_replicated() THEN
        -- No one has the token. Without the release, a holder that retries would exhaust the pool.
        PERFORM pgsnowflake.release_lease(token, starts);
        SET LOCAL synchronous_commit = local;
        COMMIT;
        PERFORM pgsnowflake.reject_unreplicated_lease();
    END IF;
END
$$;
COMMENT ON PROCEDURE snowflake_lease(@LEASE_ARGUMENTS@) IS 'leases a node of a pool, for a range of ID timestamps';

CREATE OR REPLACE PROCEDURE snowflake_renew(token uuid, duration interval DEFAULT NULL, INOUT ends timestamptz DEFAULT NULL)
    LANGUAGE plpgsql AS $$
BEGIN
    CALL pgsnowflake.begin_read_committed('snowflake_renew'::pg_catalog.text);
    ends := pgsnowflake.renew_lease(token, duration);
    COMMIT;
    IF ends IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'cannot renew the lease: its token is not valid',
            DETAIL = 'The lease has expired or was released, or this registry has no record of it.',
            HINT = 'The rest of its time range may still be used. Acquire another lease with snowflake_lease.';
    ELSIF NOT pgsnowflake.is_commit_replicated() THEN
        PERFORM pgsnowflake.reject_unreplicated_lease();
    END IF;
END
$$;
COMMENT ON PROCEDURE snowflake_renew(uuid, interval, timestamptz) IS 'extends a lease';

CREATE OR REPLACE PROCEDURE snowflake_release(token uuid, newest timestamptz) LANGUAGE plpgsql AS $$
BEGIN
    CALL pgsnowflake.begin_read_committed('snowflake_release'::pg_catalog.text);
    PERFORM pgsnowflake.release_lease(token, newest);
    COMMIT;
END
$$;
COMMENT ON PROCEDURE snowflake_release(uuid, timestamptz) IS 'ends a lease just after the time of its last ID';

CREATE OR REPLACE FUNCTION pgsnowflake.has_lease_privilege(role name) RETURNS boolean STABLE
    RETURN pg_catalog.has_function_privilege(role, 'snowflake_lease(@LEASE_ARGUMENTS@)'::regprocedure::oid, 'EXECUTE'::text);

-- The first step of each of the three functions below: checks the privilege, runs recovery, and returns the current time.
--
-- Any role can call them, so that EXECUTE on snowflake_lease is the only privilege to grant. A procedure that commits cannot
-- run under SECURITY DEFINER, so its caller is the role of SET ROLE, or else the session user.
CREATE OR REPLACE FUNCTION pgsnowflake.begin_registry_call() RETURNS timestamptz
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz;
BEGIN
    IF NOT pgsnowflake.has_lease_privilege(coalesce(nullif(current_setting('role'), 'none')::name, session_user)) THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for procedure snowflake_lease',
            HINT = 'The database''s owner can GRANT EXECUTE on it.';
    ELSIF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    PERFORM pgsnowflake.snowflake_recover();
    now := pgsnowflake.truncate_to_ms(clock_timestamp());
    -- Leases use the current clock, so a recovery must not use timestamps from a clock that was once ahead.
    IF (SELECT max(changed) FROM pgsnowflake.snowflake_nodes) > now + '5 s' THEN
        UPDATE pgsnowflake.snowflake_nodes SET changed = now WHERE (datacenter, machine) IN (
            SELECT datacenter, machine FROM pgsnowflake.snowflake_nodes WHERE changed > now FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN now;
END
$$;

-- Returns the duration that the registry grants to a request for `duration`, on a lease of that `age`.
CREATE OR REPLACE FUNCTION pgsnowflake.limit_lease_duration(duration interval, max_duration interval, is_server_node boolean,
        age interval) RETURNS interval
    IMMUTABLE RETURN least(pgsnowflake.resolve_lease_duration(duration, max_duration), CASE WHEN is_server_node
        THEN pgsnowflake.compute_server_lease_limit(pgsnowflake.to_ms(age))::float8
            OPERATOR(pg_catalog.*) interval '1 ms' END);

-- Servers of every release name themselves in this form.
CREATE OR REPLACE FUNCTION pgsnowflake.is_server_holder(holder text) RETURNS boolean
    IMMUTABLE RETURN holder OPERATOR(pg_catalog.~) ':[0-9]+, postmaster [0-9]+$'::text;

-- Makes three of every four nodes of `pool` server nodes, except those that an application has leased.
CREATE OR REPLACE FUNCTION pgsnowflake.mark_server_nodes(pool text) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgsnowflake.snowflake_nodes SET server_pool = pool WHERE (datacenter, machine) IN (
        SELECT datacenter, machine FROM pgsnowflake.snowflake_nodes
        WHERE pool = $1 AND server_pool IS DISTINCT FROM pool AND machine % 4 <> 0
            AND (token_hash IS NULL OR ends <= clock_timestamp() OR pgsnowflake.is_server_holder(holder))
        FOR UPDATE SKIP LOCKED)
$$;

-- Leases the first suitable node of the free list, whose order recovery relies on. Returns no row if there is none.
--
-- If a server needs a longer lease than a server node allows, and no other is free, it gets a short one to extend.
CREATE OR REPLACE FUNCTION pgsnowflake.acquire_lease(pool text, holder text, duration interval)
    RETURNS TABLE (token uuid, datacenter integer, machine integer, starts timestamptz, ends timestamptz)
    SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := pgsnowflake.begin_registry_call();
    secret uuid := gen_random_uuid();
    is_server boolean := pgsnowflake.is_server_holder($2);
    allows_server_node boolean;
BEGIN
    PERFORM pgsnowflake.check_pool_exists($1), pgsnowflake.check_text_argument('holder', $2, @MAX_TEXT_BYTES@);
    PERFORM pgsnowflake.mark_server_nodes($1) WHERE is_server;
    FOREACH allows_server_node IN ARRAY ARRAY[is_server AND duration <= '@FIRST_LEASE_MS@ ms', is_server] LOOP
        RETURN QUERY
        UPDATE pgsnowflake.snowflake_nodes
        SET holder = $2, token_hash = sha256(uuid_send(secret)), starts = now, expires = NULL, changed = now, lot = NULL,
            ends = now + pgsnowflake.limit_lease_duration(duration, longest, server_pool = pool, '0')
        WHERE (datacenter, machine) = (
            SELECT datacenter, machine FROM pgsnowflake.snowflake_nodes
            WHERE pool = $1 AND ends <= now AND (allows_server_node OR server_pool IS DISTINCT FROM pool)
            ORDER BY lot, ends, datacenter, machine LIMIT 1 FOR UPDATE SKIP LOCKED)
        RETURNING secret, datacenter, machine, starts, ends;
        EXIT WHEN FOUND;
    END LOOP;
END
$$;

-- It writes even if `ends` is unchanged, so that its commit flushes the change that set it. Returns null for a lost lease.
CREATE OR REPLACE FUNCTION pgsnowflake.renew_lease(token uuid, duration interval) RETURNS timestamptz
    SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz := pgsnowflake.begin_registry_call();
    renewed pgsnowflake.snowflake_nodes;
BEGIN
    PERFORM pgsnowflake.check_call('snowflake_renew', num_nulls(token), false);
    UPDATE pgsnowflake.snowflake_nodes
    SET ends = greatest(ends, now + pgsnowflake.limit_lease_duration(duration, longest, server_pool = pool, now - starts)),
        expires = NULL, changed = now
    WHERE token_hash = sha256(uuid_send(token)) AND coalesce(expires, ends) > now
    RETURNING * INTO renewed;
    PERFORM pgsnowflake.mark_server_nodes(renewed.pool) WHERE pgsnowflake.is_server_holder(renewed.holder);
    RETURN renewed.ends;
END
$$;

-- Does nothing if the lease is already lost.
CREATE OR REPLACE FUNCTION pgsnowflake.release_lease(token uuid, newest timestamptz) RETURNS void
    SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz := pgsnowflake.begin_registry_call();
BEGIN
    PERFORM pgsnowflake.check_call('snowflake_release', num_nulls(token, newest), false);
    UPDATE pgsnowflake.snowflake_nodes
    SET ends = greatest(starts, held_back, least(ends, pgsnowflake.truncate_to_ms(least(newest, ends)) + '1 ms')),
        token_hash = NULL, changed = now
    WHERE token_hash = sha256(uuid_send(token));
END
$$;
