CREATE OR REPLACE FUNCTION pgsnowflake.truncate_to_ms(at timestamptz) RETURNS timestamptz
    STABLE RETURN pg_catalog.date_trunc('milliseconds'::text, at, 'UTC'::text);

CREATE OR REPLACE FUNCTION pgsnowflake.to_ms(duration interval) RETURNS bigint
    IMMUTABLE RETURN (extract(EPOCH FROM duration) OPERATOR(pg_catalog.*) 1000::numeric)::bigint;

-- An infinite time becomes a finite one that compares in the same way with any real time.
CREATE OR REPLACE FUNCTION pgsnowflake.to_unix_ms(at timestamptz) RETURNS bigint
    STABLE RETURN (least(greatest(extract(EPOCH FROM at), 0), 1e13) OPERATOR(pg_catalog.*) 1000::numeric)::bigint;

-- Returns `duration` in whole milliseconds, with no days field that daylight saving could change. Null means the maximum.
CREATE OR REPLACE FUNCTION pgsnowflake.resolve_lease_duration(duration interval, max_duration interval) RETURNS interval
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF duration NOT BETWEEN '@MIN_LEASE_MS@ ms' AND max_duration THEN
        RAISE invalid_parameter_value USING MESSAGE = format('lease duration %s is out of range: it must be from %s to %s',
            duration, interval '@MIN_LEASE_MS@ ms', max_duration);
    END IF;
    RETURN make_interval(secs => trunc(extract(epoch FROM coalesce(duration, max_duration)), 3));
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.check_pool_exists(pool text) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pgsnowflake.snowflake_nodes AS node WHERE node.pool = $1) THEN
        PERFORM pgsnowflake.check_text_argument('pool', pool, @MAX_NAME_LENGTH@);
        RAISE undefined_object USING MESSAGE = format('there is no pool named "%s"', pool),
            HINT = 'Names are case-sensitive, and spaces are significant. snowflake_add_nodes creates a pool.';
    END IF;
END
$$;

-- Returns one row for each range of machines in `pool`. Servers of any release call it before each lease or renewal, so its
-- name and column order are fixed. The nodes' maximum durations differ only after a manual UPDATE.
CREATE OR REPLACE FUNCTION pgsnowflake.snowflake_survey(pool text)
    RETURNS TABLE (schema text, clock timestamptz, longest_ms integer, datacenter integer, first integer, last integer)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgsnowflake.check_pool_exists(pool);
    schema := extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_snowflake';
    RETURN QUERY
    SELECT schema, clock_timestamp(), pgsnowflake.to_ms(min(min(longest)) OVER ())::integer,
        nodes.datacenter, min(machine), max(machine)
    FROM (
        SELECT node.datacenter, machine, longest, machine - row_number() OVER (ORDER BY node.datacenter, machine) AS range_id
        FROM pgsnowflake.snowflake_nodes AS node WHERE node.pool = $1
    ) AS nodes GROUP BY nodes.datacenter, range_id;
END
$$;

CREATE OR REPLACE FUNCTION snowflake_add_nodes(pool text, datacenter integer, first_machine integer, last_machine integer,
        longest interval DEFAULT NULL)
    RETURNS integer LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    pool_max_duration interval;
    conflicting pgsnowflake.snowflake_nodes;
    added_count integer;
BEGIN
    PERFORM pgsnowflake.check_call('snowflake_add_nodes', num_nulls(datacenter, first_machine, last_machine),
        true), pgsnowflake.check_text_argument('pool', pool, @MAX_NAME_LENGTH@);
    IF pool = '' OR pool <> btrim(pool) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('pool name "%s" is empty, or has surrounding spaces', pool);
    ELSIF datacenter < 0 OR first_machine < 0 OR last_machine < first_machine THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'cannot add machines %s to %s of datacenter %s: the numbers must be non-negative and in ascending order',
            first_machine, last_machine, datacenter);
    ELSIF last_machine - first_machine >= @MAX_ADDED_NODES@ THEN
        RAISE program_limit_exceeded USING MESSAGE = format(
            'cannot add machines %s to %s: the limit is @MAX_ADDED_NODES@ nodes in one call', first_machine, last_machine);
    ELSIF NOT has_table_privilege('pgsnowflake.snowflake_nodes', 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be owner of the database to add nodes';
    END IF;
    -- Serializes calls of this function, and does not block leases.
    LOCK TABLE pgsnowflake.snowflake_nodes IN SHARE UPDATE EXCLUSIVE MODE;
    PERFORM pgsnowflake.snowflake_recover();

    SELECT min(node.longest) INTO pool_max_duration FROM pgsnowflake.snowflake_nodes AS node WHERE node.pool = pool;
    longest := pgsnowflake.resolve_lease_duration(coalesce(longest, pool_max_duration, '1 hour'), '24 hours');
    SELECT * INTO conflicting FROM pgsnowflake.snowflake_nodes AS node
    WHERE node.datacenter = datacenter AND machine BETWEEN first_machine AND last_machine AND node.pool <> pool LIMIT 1;
    IF FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('datacenter %s, machine %s is already in pool "%s"',
            datacenter, conflicting.machine, conflicting.pool);
    ELSIF longest <> pool_max_duration THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the maximum lease duration of pool "%s" is %s, not %s',
            pool, pool_max_duration, longest), HINT = 'Omit "longest", or first change it in pgsnowflake.snowflake_nodes.';
    END IF;

    INSERT INTO pgsnowflake.snowflake_nodes (datacenter, machine, pool, longest)
    SELECT datacenter, generate_series(first_machine, last_machine), pool, longest ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS added_count = ROW_COUNT;
    -- The table's trigger has treated the insert as a restore, and deleted the sentinel.
    PERFORM pgsnowflake.write_sentinel();
    PERFORM pgsnowflake.quarantine_new_nodes(pool) WHERE added_count > 0;

    IF (SELECT count(*) FROM pgsnowflake.snowflake_survey(pool)) > @MAX_POOL_RANGES@ THEN
        RAISE 'pool "%" would exceed @MAX_POOL_RANGES@ machine ranges', pool USING ERRCODE = 'program_limit_exceeded';
    END IF;
    RETURN added_count;
END
$$;
COMMENT ON FUNCTION snowflake_add_nodes(text, integer, integer, integer, interval) IS 'adds nodes to a lease pool';
