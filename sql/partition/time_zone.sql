-- The time zone of a table's calendar.
--
-- It is a line in the comment of each new partition. So it follows the table through dumps, upgrades and renames, goes when
-- the table is dropped, and is not on the parent, which migration tools compare with their models. The latest partition that
-- has the line decides. The parent has one only if there was no partition to put it on.

-- The canonical spelling of a value of TimeZone, without spaces, since other text may follow it in a comment. Unlike
-- AT TIME ZONE, the setting never reads a name as an abbreviation.
CREATE OR REPLACE FUNCTION pgsnowflake.normalize_time_zone(time_zone text) RETURNS text
    STABLE STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
    SELECT replace(set_config('TimeZone', time_zone, true), ' ', '')
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.find_stored_time_zone(rel oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT substring(description FROM 'pg_snowflake time zone: ([!-~]+)')
    FROM (
        SELECT description
        FROM (
            SELECT partition, ordinal FROM pgsnowflake.list_partition_ranges(rel) WHERE NOT is_detaching
            UNION ALL VALUES (rel, NULL::bigint)
        ) AS holder JOIN pg_description ON (classoid, objoid, objsubid) = ('pg_class'::regclass, partition, 0)
        WHERE description ~ 'pg_snowflake time zone: [!-~]' ORDER BY ordinal LIMIT 1
    ) AS latest
$$;

-- The relation whose comment must change for `time_zone` to be that of rel, or null.
CREATE OR REPLACE FUNCTION pgsnowflake.find_time_zone_holder(rel oid, time_zone text) RETURNS oid
    STABLE STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce((
        SELECT partition FROM pgsnowflake.list_partition_ranges(rel) JOIN pg_class ON oid = partition
        WHERE relkind <> 'f' AND NOT is_detaching
            AND (pg_has_role(relowner, 'USAGE') OR obj_description(oid, 'pg_class') ~ 'pg_snowflake time zone')
        ORDER BY ordinal LIMIT 1), rel)
    WHERE time_zone IS DISTINCT FROM pgsnowflake.find_stored_time_zone(rel)
$$;

-- It keeps the rest of the comment.
CREATE OR REPLACE FUNCTION pgsnowflake.list_time_zone_statements(holder regclass, time_zone text) RETURNS SETOF text
    STABLE STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('COMMENT ON TABLE %s IS %L', holder, concat_ws(chr(10),
        nullif(regexp_replace(obj_description(holder, 'pg_class'), E'\n?pg_snowflake time zone: [!-~]+', '', 'g'), ''),
        'pg_snowflake time zone: ' || time_zone))
$$;

-- The local start that a partition's name states, as YYYY_MM_DD or YYYY_MM_DD_HH24MI, or an empty string.
CREATE OR REPLACE FUNCTION pgsnowflake.parse_partition_name(name name) RETURNS text
    IMMUTABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(part[1] || coalesce(part[2], '_01') || coalesce(part[3], '_01') || coalesce(part[4], ''), '')
    FROM regexp_match(name, '_p([0-9]{4})(_[0-9]{2})?(_[0-9]{2})?(_[0-9]{4})?(_[0-9])?$') AS match (part)
$$;

-- A day starts later than 00:00 if the clock skips that time.
CREATE OR REPLACE FUNCTION pgsnowflake.is_start_of_day(instant timestamptz) RETURNS boolean
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN instant::time = '00:00' OR instant::date > (instant - interval '1 minute')::date;
END
$$;

-- How well a time zone explains partitions with these bounds and parsed names, latest first: the index of the first that
-- fits it, and the number that do. One fits if its name agrees with its start, and it is whole days or is named for a
-- minute.
CREATE OR REPLACE FUNCTION pgsnowflake.score_time_zone(time_zone text, starts timestamptz[], ends timestamptz[],
        names text[], OUT first_index bigint, OUT fit_count bigint, OUT later_offsets float8[])
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
BEGIN
    PERFORM set_config('TimeZone', time_zone, true);
    SELECT min(index), count(*) INTO first_index, fit_count
    FROM unnest(starts, ends, names) WITH ORDINALITY AS partition (start_time, end_time, name, index)
    WHERE starts_with(to_char(start_time, 'YYYY_MM_DD_HH24MI'), name)
        AND (length(name) > 10 OR pgsnowflake.is_start_of_day(start_time) AND pgsnowflake.is_start_of_day(end_time));
    later_offsets := ARRAY(
        SELECT date_part('timezone', ends[1] + month * interval '1 month') FROM generate_series(1, 12) AS month);
END
$$;

-- The time zone for a table that has none stored: the one that its latest partitions fit best. Among equals it is the
-- session's, the server's or UTC, or else one with the daylight saving rules that most of them have.
CREATE OR REPLACE FUNCTION pgsnowflake.infer_time_zone(rel oid, layout snowflake_layout) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    session_zone text := pgsnowflake.normalize_time_zone(current_setting('TimeZone'));
    starts timestamptz[];
    ends timestamptz[];
    names text[];
BEGIN
    -- A bound is a whole minute that was rounded down to a tick.
    SELECT array_agg(date_trunc('minute', @extschema@.snowflake_time(lower(ids), layout) + '59 s') ORDER BY ids DESC),
        array_agg(date_trunc('minute', @extschema@.snowflake_time(upper(ids), layout) + '59 s') ORDER BY ids DESC),
        array_agg(pgsnowflake.parse_partition_name(relname) ORDER BY ids DESC)
    INTO starts, ends, names
    FROM (
        SELECT * FROM pgsnowflake.list_partition_ranges(rel) JOIN pg_class ON oid = partition
        WHERE lower(ids) > 0 AND upper(ids) <= @extschema@.snowflake_max('infinity', layout) ORDER BY ids DESC LIMIT 200
    ) AS latest;
    IF names IS NULL OR (pgsnowflake.score_time_zone(session_zone, starts, ends, names)).fit_count = cardinality(names) THEN
        RETURN session_zone;
    END IF;
    RETURN name
    FROM (SELECT session_zone UNION SELECT name FROM pg_timezone_names WHERE name ~ '^(UTC$|[A-Z][a-z]+/)') AS zone (name),
        pgsnowflake.score_time_zone(name, starts, ends, names)
    ORDER BY first_index, fit_count DESC, array_position(ARRAY[session_zone, current_setting('log_timezone'), 'UTC'], name),
        count(*) OVER (PARTITION BY first_index, fit_count, later_offsets) DESC, name COLLATE "C"
    LIMIT 1;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.report_inferred_time_zone(rel regclass, time_zone text) RETURNS void
    STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF time_zone <> current_setting('TimeZone') THEN
        RAISE NOTICE USING
            MESSAGE = format('the calendar of %s is now in time zone %s, which its partitions fit', rel, time_zone),
            HINT = 'To use another time zone, pass time_zone.';
    END IF;
END
$$;
