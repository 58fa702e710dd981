-- The periods of a calendar step, in the current TimeZone.

-- The first instant at which the local clock shows `local` or a later time.
--
-- The cast returns the later instant of a repeated time, and an instant after the clock change for a skipped time. Either
-- is late by at most the size of the change. No change is larger than a day.
CREATE OR REPLACE FUNCTION pgsnowflake.find_first_instant(local timestamp) RETURNS timestamptz
    STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    latest timestamptz := local;
    change interval := make_interval(secs =>
        abs(date_part('timezone', latest) - date_part('timezone', latest - interval '25 hours')));
BEGIN
    IF change = '0' THEN
        RETURN latest;
    END IF;
    RETURN min(instant) FROM generate_series(latest, latest - change, '-1 minute') AS instant
    WHERE instant::timestamp >= local;
END
$$;

-- The starts of the periods that overlap [from, to), and of those within a day and a step of it. They are aligned to the
-- calendar, not to "from", so calls at different times agree: months count from January and weeks from Monday.
CREATE OR REPLACE FUNCTION pgsnowflake.list_period_starts("from" timestamptz, "to" timestamptz, step interval)
    RETURNS SETOF timestamptz STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    months integer := extract(year FROM step) * 12 + extract(month FROM step);
    seconds numeric := extract(epoch FROM step - make_interval(months => months));
    first_start timestamp := "from"::timestamp - interval '1 day';
BEGIN
    IF NOT (months > 0 AND seconds = 0 OR months = 0 AND seconds >= 60 AND seconds % 60 = 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('step "%s" is neither whole months nor whole minutes, above zero', step);
    ELSIF NOT (isfinite("from") AND isfinite("to") AND "from" <= "to") THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('cannot partition from %s to %s: the times must be finite and in order', "from", "to");
    ELSIF extract(epoch FROM "to") - extract(epoch FROM "from") > 100000 * extract(epoch FROM step) THEN
        RAISE program_limit_exceeded USING MESSAGE = format('the range contains more than 100000 steps of %s', step);
    END IF;

    IF months > 0 THEN
        first_start := date_trunc('month', first_start)
            - make_interval(months =>
                ((extract(year FROM first_start) * 12 + extract(month FROM first_start) - 1) % months)::integer);
    ELSE
        first_start := date_bin(step, first_start, timestamp '0001-01-01');
    END IF;
    RETURN QUERY
    SELECT DISTINCT pgsnowflake.find_first_instant(local)
    FROM generate_series(first_start, "to"::timestamp + step + interval '1 day', step) AS local;
END
$$;

-- The ranges of IDs that complete the periods which overlap [from, to), given those that are `covered`, and the suffix of
-- each one's name.
--
-- A period that starts near an edge of `covered` starts at that edge instead. So a change of time zone makes one partition
-- longer or shorter, and adds none for the few hours between two calendars.
CREATE OR REPLACE FUNCTION pgsnowflake.list_missing_ranges(covered int8multirange, "from" timestamptz, "to" timestamptz,
        step interval, time_zone text, layout snowflake_layout)
    RETURNS TABLE (ids int8range, suffix text)
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
DECLARE
    months integer := extract(year FROM step) * 12 + extract(month FROM step);
    name_format text := CASE WHEN months > 0 AND months % 12 = 0 THEN 'YYYY' WHEN months > 0 THEN 'YYYY_MM'
        WHEN extract(epoch FROM step) % 86400 = 0 THEN 'YYYY_MM_DD' ELSE 'YYYY_MM_DD_HH24MI' END;
    tolerance interval := make_interval(secs => least(extract(epoch FROM step) / 2, 22 * 3600));
    edges bigint[] := ARRAY(SELECT unnest(ARRAY[lower(range), upper(range)]) FROM unnest(covered) AS range);
BEGIN
    PERFORM set_config('TimeZone', time_zone, true);
    RETURN QUERY
    WITH boundary AS (
        SELECT start, coalesce(edge, exact_id) AS id, coalesce(@extschema@.snowflake_time(edge, layout), start) AS time
        FROM pgsnowflake.list_period_starts("from", "to", step) AS start
            CROSS JOIN @extschema@.snowflake_min(start, layout) AS exact_id
            LEFT JOIN LATERAL (
                SELECT edge FROM unnest(edges) AS edge
                WHERE edge >= @extschema@.snowflake_min(start - tolerance, layout)
                    AND edge < @extschema@.snowflake_min(start + tolerance, layout)
                ORDER BY abs(edge::numeric - exact_id), edge LIMIT 1) AS nearest ON true
    ), period AS (
        SELECT start, time AS start_time, lead(time) OVER by_start AS end_time,
            int8range(id, lead(id) OVER by_start) AS range
        FROM boundary WINDOW by_start AS (ORDER BY start)
    )
    SELECT gap, '_p' || CASE WHEN gap = range THEN to_char(start, name_format)
        ELSE to_char(@extschema@.snowflake_time(lower(gap), layout), 'YYYY_MM_DD_HH24MISS_MS') END
    FROM period, unnest(multirange(range) - covered) AS gap
    WHERE greatest(start_time, "from") < least(end_time, "to") AND end_time IS NOT NULL;
END
$$;
