-- The install script runs as a superuser, with a search_path of the target schema, where any role may have
-- put objects first. So every call in these files names pg_catalog or matches its argument types exactly,
-- and a body is either bound here (RETURN) or fixes its own search_path.

CREATE TYPE snowflake_layout;

CREATE FUNCTION snowflake_layout_in(cstring) RETURNS snowflake_layout
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_layout_out(snowflake_layout) RETURNS cstring
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_layout_recv(internal) RETURNS snowflake_layout
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_layout_send(snowflake_layout) RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

CREATE TYPE snowflake_layout (
    INPUT = snowflake_layout_in, OUTPUT = snowflake_layout_out,
    RECEIVE = snowflake_layout_recv, SEND = snowflake_layout_send,
    INTERNALLENGTH = 16, ALIGNMENT = double
);

CREATE FUNCTION snowflake_layout_eq(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_layout_ne(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN NOT snowflake_layout_eq($1, $2);
CREATE OPERATOR = (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = snowflake_layout_eq,
    RESTRICT = pg_catalog.eqsel, JOIN = pg_catalog.eqjoinsel
);
CREATE OPERATOR <> (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = snowflake_layout_ne,
    RESTRICT = pg_catalog.neqsel, JOIN = pg_catalog.neqjoinsel
);

CREATE FUNCTION snowflake_layout_end(layout snowflake_layout) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_preset_names() RETURNS json
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

COMMENT ON TYPE snowflake_layout IS 'how an ID''s bits divide into time, node and sequence: a preset''s name or JSON';
COMMENT ON FUNCTION snowflake_layout_in(cstring) IS 'I/O';
COMMENT ON FUNCTION snowflake_layout_out(snowflake_layout) IS 'I/O';
COMMENT ON FUNCTION snowflake_layout_recv(internal) IS 'I/O';
COMMENT ON FUNCTION snowflake_layout_send(snowflake_layout) IS 'I/O';
COMMENT ON FUNCTION snowflake_layout_eq(snowflake_layout, snowflake_layout) IS 'implementation of = operator';
COMMENT ON FUNCTION snowflake_layout_ne(snowflake_layout, snowflake_layout) IS 'implementation of <> operator';
COMMENT ON FUNCTION snowflake_layout_end(snowflake_layout) IS 'the first instant that a layout cannot hold';
COMMENT ON FUNCTION snowflake_preset_names() IS 'internal: the rows of snowflake_presets';
COMMENT ON OPERATOR = (snowflake_layout, snowflake_layout) IS 'equal';  -- noqa: PRS
COMMENT ON OPERATOR <> (snowflake_layout, snowflake_layout) IS 'not equal';
-- Each function has two overloads, which share one C function: for the default layout and for any other.

CREATE FUNCTION snowflake_decode(id bigint,
        OUT created_at timestamptz, OUT datacenter integer, OUT machine integer, OUT sequence integer)
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_decode(id bigint, layout snowflake_layout,
        OUT created_at timestamptz, OUT datacenter integer, OUT machine integer, OUT sequence integer)
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_decode(bigint) IS 'the fields of an ID';
COMMENT ON FUNCTION snowflake_decode(bigint, snowflake_layout)
    IS 'the fields of an ID, in the given layout';

CREATE FUNCTION snowflake_time(id bigint) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_time(id bigint, layout snowflake_layout) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_time(bigint) IS 'the time of an ID';
COMMENT ON FUNCTION snowflake_time(bigint, snowflake_layout)
    IS 'the time of an ID, in the given layout';

CREATE FUNCTION snowflake_datacenter(id bigint) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_datacenter(id bigint, layout snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_datacenter(bigint) IS 'the datacenter number of an ID';
COMMENT ON FUNCTION snowflake_datacenter(bigint, snowflake_layout)
    IS 'the datacenter number of an ID, in the given layout';

CREATE FUNCTION snowflake_machine(id bigint) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_machine(id bigint, layout snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_machine(bigint) IS 'the machine number of an ID';
COMMENT ON FUNCTION snowflake_machine(bigint, snowflake_layout)
    IS 'the machine number of an ID, in the given layout';

CREATE FUNCTION snowflake_sequence(id bigint) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_sequence(id bigint, layout snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_sequence(bigint) IS 'the sequence number of an ID';
COMMENT ON FUNCTION snowflake_sequence(bigint, snowflake_layout)
    IS 'the sequence number of an ID, in the given layout';

CREATE FUNCTION snowflake_make(at timestamptz, datacenter integer, machine integer, sequence integer) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_make(at timestamptz, datacenter integer, machine integer, sequence integer,
        layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_make(timestamptz, integer, integer, integer) IS 'the ID with these fields';
COMMENT ON FUNCTION snowflake_make(timestamptz, integer, integer, integer, snowflake_layout)
    IS 'the ID with these fields, in the given layout';

CREATE FUNCTION snowflake_min(at timestamptz) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_min(at timestamptz, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_min(timestamptz) IS 'the lowest ID of the tick that holds a time';
COMMENT ON FUNCTION snowflake_min(timestamptz, snowflake_layout)
    IS 'the lowest ID of the tick that holds a time, in the given layout';

CREATE FUNCTION snowflake_max(at timestamptz) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_max(at timestamptz, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_max(timestamptz) IS 'the highest ID of the tick that holds a time';
COMMENT ON FUNCTION snowflake_max(timestamptz, snowflake_layout)
    IS 'the highest ID of the tick that holds a time, in the given layout';

-- Not declared STRICT: the planner inlines a strict function only if its body is strict, which AND is not.
CREATE FUNCTION snowflake_between(id bigint, "from" timestamptz, "to" timestamptz) RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN id >= snowflake_min("from") AND id < snowflake_min("to");
CREATE FUNCTION snowflake_between(id bigint, "from" timestamptz, "to" timestamptz, layout snowflake_layout)
    RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN id >= snowflake_min("from", layout) AND id < snowflake_min("to", layout);
COMMENT ON FUNCTION snowflake_between(bigint, timestamptz, timestamptz)
    IS 'whether an ID''s time lies in [from, to); uses indexes and prunes partitions';
COMMENT ON FUNCTION snowflake_between(bigint, timestamptz, timestamptz, snowflake_layout)
    IS 'whether an ID''s time lies in [from, to), in the given layout';

CREATE VIEW snowflake_presets AS
    SELECT name, layout, snowflake_time(0::bigint, layout) AS epoch, snowflake_layout_end(layout) AS layout_ends
    FROM pg_catalog.json_array_elements_text(snowflake_preset_names()) AS name,
        CAST(name AS snowflake_layout) AS layout;
GRANT SELECT ON snowflake_presets TO PUBLIC;
COMMENT ON VIEW snowflake_presets IS 'the layouts that have names';
-- The library finds the mark as the first relation registered for dumps.
CREATE SEQUENCE snowflake_mark MINVALUE 0;
SELECT pg_catalog.pg_extension_config_dump('snowflake_mark'::pg_catalog.regclass, '');
COMMENT ON SEQUENCE snowflake_mark IS 'a Unix time in milliseconds above every ID drawn in this database';

CREATE FUNCTION snowflake_seed_mark() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
SELECT snowflake_seed_mark();
DROP FUNCTION snowflake_seed_mark();

-- Generators are not STRICT: a null argument is an error, not a null key.

CREATE FUNCTION snowflake_next() RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_next(layout snowflake_layout) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_next() IS 'a new ID for the configured node';
COMMENT ON FUNCTION snowflake_next(snowflake_layout)
    IS 'a new ID for the configured node, in the given layout';

CREATE FUNCTION snowflake_next(datacenter integer, machine integer) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_next_for_node';
CREATE FUNCTION snowflake_next(datacenter integer, machine integer, layout snowflake_layout) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_next_for_node';
COMMENT ON FUNCTION snowflake_next(integer, integer) IS 'a new ID for this node';
COMMENT ON FUNCTION snowflake_next(integer, integer, snowflake_layout)
    IS 'a new ID for this node, in the given layout';

CREATE FUNCTION snowflake_batch(count integer) RETURNS bigint[]
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_batch(count integer, layout snowflake_layout) RETURNS bigint[]
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_batch(integer) IS 'new, rising IDs for the configured node';
COMMENT ON FUNCTION snowflake_batch(integer, snowflake_layout)
    IS 'new, rising IDs for the configured node, in the given layout';

CREATE FUNCTION snowflake_batch(count integer, datacenter integer, machine integer) RETURNS bigint[]
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_batch_for_node';
CREATE FUNCTION snowflake_batch(count integer, datacenter integer, machine integer, layout snowflake_layout)
    RETURNS bigint[] VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_batch_for_node';
COMMENT ON FUNCTION snowflake_batch(integer, integer, integer) IS 'new, rising IDs for this node';
COMMENT ON FUNCTION snowflake_batch(integer, integer, integer, snowflake_layout)
    IS 'new, rising IDs for this node, in the given layout';

CREATE FUNCTION snowflake_last() RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_last() IS 'the last ID that this connection drew';

CREATE FUNCTION snowflake_status_json() RETURNS json
    VOLATILE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_status_json() IS 'internal: the rows of snowflake_status';

CREATE VIEW snowflake_status AS
    SELECT id.datacenter, id.machine, generator.layout, generator.last_id,
        id.created_at - pg_catalog.clock_timestamp() AS lead,
        pg_catalog.to_timestamp(generator.mark_ms / 1000::float8) AS mark,
        generator.waits, snowflake_layout_end(generator.layout) AS layout_ends
    FROM pg_catalog.json_to_recordset(snowflake_status_json())
            AS generator (layout snowflake_layout, last_id bigint, mark_ms float8, waits bigint),
        snowflake_decode(generator.last_id, generator.layout) AS id;
GRANT SELECT ON snowflake_status TO PUBLIC;
COMMENT ON VIEW snowflake_status IS 'one row for each generator that the server has used since it started';
-- No NOT NULL: a domain with that constraint can make a table impossible to restore.
CREATE DOMAIN snowflake_serial AS bigint DEFAULT snowflake_next();
COMMENT ON DOMAIN snowflake_serial IS 'a bigint whose default is snowflake_next(); for keys, not for references';

-- ADD COLUMN parent snowflake_serial REFERENCES p fills the column with new IDs, and PostgreSQL marks the
-- constraint valid without checking it, because the column has no default of its own.
--
-- This runs after every CREATE TABLE and ALTER TABLE, so it must work for any role and any name of the schema.
CREATE FUNCTION snowflake_guard_foreign_keys() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    changed oid;
    candidate record;
    column_type oid;
BEGIN
    FOR changed IN SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass LOOP
        -- ALTER TABLE reaches a table's children, which may have foreign keys of their own.
        FOR candidate IN
            WITH RECURSIVE family (member) AS (
                SELECT changed
                UNION
                SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = member
            )
            SELECT conname, attrelid, attname, atttypid
            FROM family
                CROSS JOIN LATERAL (
                    SELECT conname, conkey FROM pg_constraint WHERE conrelid = member AND contype = 'f' OFFSET 0
                ) AS foreign_key
                JOIN pg_attribute ON attrelid = member AND attnum = ANY (conkey)
        LOOP
            -- A domain over snowflake_serial inherits its default.
            column_type := candidate.atttypid;
            WHILE column_type <> 0 AND column_type <> 'int8'::regtype LOOP
                IF EXISTS (
                    SELECT FROM pg_type JOIN pg_extension ON extnamespace = typnamespace
                    WHERE pg_type.oid = column_type AND typname = 'snowflake_serial' AND extname = 'pg_snowflake'
                ) THEN
                    RAISE invalid_foreign_key USING
                        MESSAGE = format('cannot use column %I of %s in foreign key %I: it is a snowflake_serial',
                            candidate.attname, candidate.attrelid::regclass, candidate.conname),
                        DETAIL = 'The type''s default would fill the column with new IDs that refer to no row.',
                        HINT = 'Declare the referencing column as bigint.';
                END IF;
                SELECT typbasetype INTO column_type FROM pg_type WHERE oid = column_type;
            END LOOP;
        END LOOP;
    END LOOP;
END
$$;
COMMENT ON FUNCTION snowflake_guard_foreign_keys() IS 'internal: refuses a foreign key from a snowflake_serial column';

CREATE EVENT TRIGGER snowflake_guard_foreign_keys ON ddl_command_end  -- noqa: PRS
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA')
    EXECUTE FUNCTION snowflake_guard_foreign_keys();
COMMENT ON EVENT TRIGGER snowflake_guard_foreign_keys IS 'refuses a foreign key from a snowflake_serial column';
CREATE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer) RETURNS bigint
    WINDOW IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer, layout snowflake_layout)
    RETURNS bigint WINDOW IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_backdate(timestamptz, integer, integer)
    IS 'distinct, rising IDs for old rows; use OVER (ORDER BY at)';
COMMENT ON FUNCTION snowflake_backdate(timestamptz, integer, integer, snowflake_layout)
    IS 'distinct, rising IDs for old rows, in the given layout';
-- The periods of a calendar step that overlap [from, to), in the session's time zone. They are aligned to the
-- calendar, not to "from", so calls at different times agree: months count from January and weeks from Monday.
CREATE FUNCTION snowflake_periods("from" timestamptz, "to" timestamptz, step interval)
    RETURNS TABLE (starts timestamptz, ends timestamptz, name_format text)
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    months integer := extract(year FROM step) * 12 + extract(month FROM step);
    seconds numeric := extract(epoch FROM step - make_interval(months => months));
    -- A day early, since a local time in a repeated hour is read as the later of its two instants.
    first timestamp := "from"::timestamp - interval '1 day';
BEGIN
    IF NOT (months > 0 AND seconds = 0 OR months = 0 AND seconds >= 60 AND seconds % 60 = 0) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('step "%s" is neither whole months nor whole minutes, above zero', step);
    ELSIF NOT (isfinite("from") AND isfinite("to") AND "from" <= "to") THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('cannot partition from %s to %s: the times must be finite and in order', "from", "to");
    ELSIF extract(epoch FROM "to") - extract(epoch FROM "from") > 100000 * extract(epoch FROM step) THEN
        RAISE program_limit_exceeded USING MESSAGE = format('the range holds more than 100000 steps of %s', step);
    END IF;

    IF months > 0 THEN
        first := date_trunc('month', first)
            - make_interval(months => ((extract(year FROM first) * 12 + extract(month FROM first) - 1) % months)::integer);
    ELSE
        first := date_bin(step, first, timestamp '0001-01-01');
    END IF;

    -- Local times that daylight saving skips fall on instants that are boundaries already.
    RETURN QUERY
    SELECT period.starts, period.ends,
        CASE WHEN months > 0 AND months % 12 = 0 THEN 'YYYY'
            WHEN months > 0 THEN 'YYYY_MM'
            WHEN seconds % 86400 = 0 THEN 'YYYY_MM_DD'
            ELSE 'YYYY_MM_DD_HH24MI' END
    FROM (
        SELECT boundary AS starts, lead(boundary) OVER (ORDER BY boundary) AS ends
        FROM (
            SELECT DISTINCT local::timestamptz
            FROM generate_series(first, "to"::timestamp + step + interval '1 day', step) AS local
        ) AS boundaries (boundary)
    ) AS period
    WHERE greatest(period.starts, "from") < least(period.ends, "to") AND period.ends IS NOT NULL;
END
$$;
COMMENT ON FUNCTION snowflake_periods(timestamptz, timestamptz, interval) IS 'internal: part of snowflake_partition';

CREATE FUNCTION snowflake_partition(rel regclass, "from" timestamptz, "to" timestamptz, step interval,
        layout snowflake_layout DEFAULT 'default')
    RETURNS SETOF regclass
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent pg_class;
    covered int8multirange;
    gap record;
    prefix text;
    child text;
BEGIN
    IF num_nulls(rel, "from", "to", step, layout) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the arguments of snowflake_partition cannot be null';
    END IF;
    SELECT pg_class.* INTO parent
    FROM pg_class
        JOIN pg_partitioned_table ON partrelid = pg_class.oid
        JOIN pg_attribute ON attrelid = pg_class.oid AND attnum = partattrs[0]
        JOIN pg_type ON pg_type.oid = atttypid
    WHERE pg_class.oid = rel AND partstrat = 'r' AND partnatts = 1 AND typoutput = 'int8out'::regproc;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not partitioned by range on one bigint column', rel),
            HINT = 'Create the table with PARTITION BY RANGE (id).';
    END IF;

    -- Makes overlapping runs take turns, and blocks no reads or writes while nothing is missing.
    EXECUTE format('LOCK TABLE ONLY %s IN SHARE UPDATE EXCLUSIVE MODE', rel);

    SELECT coalesce(range_agg(int8range(substring(bound FROM 'FROM \(''?(-?\d+)')::bigint,
                                        substring(bound FROM 'TO \(''?(-?\d+)')::bigint)), '{}')
    INTO covered
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, pg_get_expr(relpartbound, oid) AS bound
    WHERE inhparent = rel AND bound <> 'DEFAULT';

    -- A name is cut to leave room for the longest suffix. The hash keeps apart names that are cut alike.
    prefix := parent.relname;
    IF octet_length(prefix) > 39 THEN
        WHILE octet_length(prefix) > 32 LOOP
            prefix := left(prefix, -1);
        END LOOP;
        prefix := prefix || '_' || left(encode(sha256(textsend(parent.relname)), 'hex'), 6);
    END IF;

    -- Only what no partition covers is made, so a change of step or time zone leaves no hole and no overlap.
    FOR gap IN
        SELECT lower(missing) AS low, upper(missing) AS high, count(*) OVER () AS total,
            CASE WHEN missing = ids THEN to_char(starts, name_format)
                ELSE to_char(@extschema@.snowflake_time(lower(missing), layout), 'YYYY_MM_DD_HH24MISS_MS') END AS suffix
        FROM @extschema@.snowflake_periods("from", "to", step),
            int8range(@extschema@.snowflake_min(starts, layout), @extschema@.snowflake_min(ends, layout)) AS ids,
            unnest(multirange(ids) - covered) AS missing
        ORDER BY low
    LOOP
        IF gap.total > 1000 THEN
            RAISE program_limit_exceeded USING
                MESSAGE = format('cannot create %s partitions in one call: the limit is 1000', gap.total),
                HINT = 'Use a longer step, or a shorter range in each transaction.';
        END IF;
        child := format('%s.%I', parent.relnamespace::regnamespace, prefix || '_p' || gap.suffix);
        EXECUTE format('CREATE TABLE %s PARTITION OF %s FOR VALUES FROM (%s) TO (%s)', child, rel, gap.low, gap.high);
        EXECUTE format('ALTER TABLE %s OWNER TO %s', child, parent.relowner::regrole);
        RETURN NEXT child::regclass;
    END LOOP;
END
$$;
COMMENT ON FUNCTION snowflake_partition(regclass, timestamptz, timestamptz, interval, snowflake_layout)
    IS 'creates the missing range partitions of an ID column, by calendar step';
-- PostgreSQL cannot change the type of a column that a view uses, so snowflake_adopt makes the view anew.

-- The views that use these columns, directly or not, each after those that it uses.
CREATE FUNCTION snowflake_dependent_views(tables oid[], columns smallint[]) RETURNS oid[]
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE used (relation, attnum, depth) AS (
        SELECT relation, attnum, 0 FROM unnest(tables, columns) AS given (relation, attnum)
        UNION
        SELECT ev_class, NULL, depth + 1
        FROM used
            JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = relation
                AND (attnum IS NULL OR refobjsubid = attnum) AND classid = 'pg_rewrite'::regclass
            JOIN pg_rewrite ON pg_rewrite.oid = objid AND rulename = '_RETURN' AND ev_class <> relation
            JOIN pg_class ON pg_class.oid = ev_class AND relkind = 'v'
        -- CREATE OR REPLACE VIEW can make a cycle.
        WHERE depth < 1000
    )
    SELECT ARRAY(SELECT relation FROM used WHERE depth > 0 GROUP BY relation ORDER BY max(depth), relation)
$$;
COMMENT ON FUNCTION snowflake_dependent_views(oid[], smallint[]) IS 'internal: part of snowflake_adopt';

-- What would be lost with a view, or would stop it from being dropped.
CREATE FUNCTION snowflake_view_obstacles(view oid, views oid[]) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object(classid, objid, 0)
    FROM pg_class AS dropped
        JOIN pg_type ON pg_type.oid = reltype
        JOIN pg_depend ON (refclassid, refobjid) IN
            (('pg_class'::regclass, view), ('pg_type'::regclass, reltype), ('pg_type'::regclass, typarray))
    WHERE dropped.oid = view AND deptype <> 'i' AND NOT CASE classid
        WHEN 'pg_rewrite'::regclass THEN
            EXISTS (SELECT FROM pg_rewrite WHERE oid = objid AND rulename = '_RETURN' AND ev_class = ANY (views))
        WHEN 'pg_class'::regclass THEN objid = ANY (views)
        WHEN 'pg_trigger'::regclass THEN deptype = 'a'
        WHEN 'pg_attrdef'::regclass THEN deptype = 'a'
        ELSE false END
    UNION
    SELECT format('view %s, which belongs to an extension', view::regclass)
    FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = view AND deptype = 'e'
    UNION
    SELECT format('the security label of view %s', view::regclass)
    FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = view
    UNION
    SELECT format('temporary view %s', view::regclass) FROM pg_class WHERE oid = view AND relpersistence = 't'
$$;
COMMENT ON FUNCTION snowflake_view_obstacles(oid, oid[]) IS 'internal: part of snowflake_adopt';

-- The statements that make a view as it is now. The search_path makes every name in them qualified.
CREATE FUNCTION snowflake_view_statements(view regclass) RETURNS SETOF text
    STABLE LANGUAGE plpgsql
    SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET extra_float_digits = 3 AS $$
DECLARE
    class pg_class := (SELECT pg_class FROM pg_class WHERE oid = view);
BEGIN
    RETURN NEXT format('CREATE VIEW %s%s AS%s', view,
        (SELECT ' WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')'
         FROM pg_options_to_table(class.reloptions)),
        pg_get_viewdef(view));
    RETURN QUERY
    SELECT format('ALTER VIEW %s ALTER COLUMN %I SET DEFAULT %s;', view, attname, pg_get_expr(adbin, view))
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid = view ORDER BY attnum;
    RETURN QUERY SELECT pg_get_triggerdef(oid) || ';' FROM pg_trigger WHERE tgrelid = view ORDER BY tgname;

    RETURN QUERY
    SELECT format('COMMENT ON %s IS %L;', object, description)
    FROM (
        SELECT format('VIEW %s', view), obj_description(view, 'pg_class')
        UNION ALL
        SELECT format('COLUMN %s.%I', view, attname), col_description(view, attnum)
        FROM pg_attribute WHERE attrelid = view
        UNION ALL
        SELECT format('TRIGGER %I ON %s', tgname, view), obj_description(oid, 'pg_trigger')
        FROM pg_trigger WHERE tgrelid = view
    ) AS comments (object, description)
    WHERE description IS NOT NULL;

    -- The new view starts with the caller's default privileges, which the old one may not have had.
    RETURN NEXT format('ALTER VIEW %s OWNER TO %s;', view, class.relowner::regrole);
    RETURN QUERY
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s;', view,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM (
        SELECT grantee FROM pg_default_acl, aclexplode(defaclacl)
        WHERE defaclrole = quote_ident(current_user)::regrole AND defaclobjtype = 'r'
            AND defaclnamespace IN (0, class.relnamespace)
        UNION
        SELECT class.relowner
    ) AS holders;
    RETURN QUERY
    SELECT format('GRANT %s ON %s TO %s%s;',
        string_agg(privilege_type || columns, ', ' ORDER BY privilege_type, columns), view,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM (
        SELECT '', coalesce(class.relacl, acldefault('r', class.relowner))
        UNION ALL
        SELECT format(' (%I)', attname), attacl FROM pg_attribute WHERE attrelid = view
    ) AS granted (columns, acl), aclexplode(acl) WITH ORDINALITY
    GROUP BY grantee, is_grantable ORDER BY min(ordinality);
END
$$;
COMMENT ON FUNCTION snowflake_view_statements(regclass) IS 'internal: part of snowflake_adopt';
-- The columns that must hold the key's values and are not yet bigint: the key, the columns that reference it,
-- transitively, and the same columns throughout each partition or inheritance tree.
CREATE FUNCTION snowflake_narrow_columns(rel oid, col smallint) RETURNS SETOF pg_catalog.pg_attribute
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE link (from_table, from_column, to_table, to_column) AS MATERIALIZED (
        SELECT confrelid, referenced, conrelid, referencing
        FROM pg_constraint, unnest(confkey, conkey) AS pair (referenced, referencing)
        WHERE contype = 'f'
        UNION ALL
        SELECT pair.*
        FROM pg_inherits
            JOIN pg_attribute AS parent ON parent.attrelid = inhparent AND parent.attnum > 0
            JOIN pg_attribute AS child ON child.attrelid = inhrelid AND child.attname = parent.attname,
            LATERAL (VALUES (inhparent, parent.attnum, inhrelid, child.attnum),
                            (inhrelid, child.attnum, inhparent, parent.attnum)) AS pair
    ), reached (attrelid, attnum) AS (
        SELECT rel, col
        UNION
        SELECT to_table, to_column FROM reached JOIN link ON (from_table, from_column) = (attrelid, attnum)
    )
    SELECT pg_attribute.*
    FROM reached JOIN pg_attribute USING (attrelid, attnum) JOIN pg_type ON pg_type.oid = atttypid
    WHERE typoutput IN ('int2out'::regproc, 'int4out'::regproc)
    ORDER BY attrelid <> rel, attrelid, attnum
$$;
COMMENT ON FUNCTION snowflake_narrow_columns(oid, smallint) IS 'internal: part of snowflake_adopt';

-- What would stop ALTER TABLE from widening a column, other than the views that are made anew.
CREATE FUNCTION snowflake_column_obstacles(rel oid, col smallint, views oid[]) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object(classid, objid, objsubid)
    FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = rel AND refobjsubid = col AND NOT CASE classid
        WHEN 'pg_rewrite'::regclass THEN
            EXISTS (SELECT FROM pg_rewrite WHERE oid = objid AND rulename = '_RETURN' AND ev_class = ANY (views))
        WHEN 'pg_class'::regclass THEN objsubid = 0
        WHEN 'pg_attrdef'::regclass THEN EXISTS (SELECT FROM pg_attrdef WHERE oid = objid AND adnum = col)
        ELSE classid IN ('pg_constraint'::regclass, 'pg_statistic_ext'::regclass) END
    UNION
    -- A column of a partition key is recorded as a part of its table.
    SELECT format('the partition key of %s', rel::regclass)
    FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND objid = rel AND objsubid = col AND refobjid = rel AND deptype = 'i'
    UNION
    SELECT format('%s, which references a single partition', pg_describe_object(tableoid, oid, 0))
    FROM pg_constraint
    WHERE confrelid = rel AND col = ANY (confkey) AND conparentid = 0 AND pg_partition_root(rel) <> rel
    UNION
    SELECT format('domain %s, the type of %s.%I', atttypid::regtype, rel::regclass, attname)
    FROM pg_attribute WHERE attrelid = rel AND attnum = col AND atttypid NOT IN ('int2'::regtype, 'int4'::regtype)
    UNION
    SELECT format('%s, which stores rows of %s', pg_describe_object(classid, objid, objsubid), rel::regclass)
    FROM pg_class AS widened
        JOIN pg_type ON pg_type.oid = widened.reltype
        JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid IN (pg_type.oid, typarray)
        JOIN pg_class AS holder ON classid = 'pg_class'::regclass AND holder.oid = objid
    WHERE widened.oid = rel AND holder.relkind IN ('r', 'p', 'm')
$$;
COMMENT ON FUNCTION snowflake_column_obstacles(oid, smallint, oid[]) IS 'internal: part of snowflake_adopt';

-- The statements that widen a key and all that depends on its type.
CREATE FUNCTION snowflake_widening_statements(rel oid, col smallint) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables oid[];
    columns smallint[];
    views oid[];
    obstacles text;
BEGIN
    SELECT array_agg(attrelid), array_agg(attnum) INTO tables, columns FROM @extschema@.snowflake_narrow_columns(rel, col);
    views := @extschema@.snowflake_dependent_views(tables, columns);

    SELECT string_agg(oid::regclass::text, ', ' ORDER BY oid) INTO obstacles
    FROM pg_class WHERE oid = ANY (tables || views) AND NOT pg_has_role(relowner, 'USAGE');
    IF obstacles IS NOT NULL THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of %s', obstacles),
            DETAIL = 'Tables that reference the key are widened with it, and views on it are made anew.';
    END IF;

    SELECT string_agg(obstacle, '; ' ORDER BY obstacle) INTO obstacles
    FROM (
        SELECT @extschema@.snowflake_column_obstacles(relation, attnum, views)
        FROM unnest(tables, columns) AS narrow (relation, attnum)
        UNION
        SELECT @extschema@.snowflake_view_obstacles(view, views) FROM unnest(views) AS view
    ) AS found (obstacle);
    IF obstacles IS NOT NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot widen the key of %s, because of: %s', rel::regclass, obstacles),
            HINT = 'In one transaction, remove these, run snowflake_adopt, and create them again.';
    END IF;

    RETURN QUERY
    SELECT format('DROP VIEW %s;', view::regclass) FROM unnest(views) WITH ORDINALITY AS view ORDER BY ordinality DESC;
    -- One statement, and so one rewrite, for each table. Children follow their parents.
    RETURN QUERY
    SELECT format('ALTER TABLE %s %s; -- rewrites the table%s', attrelid::regclass,
        string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum),
        CASE WHEN EXISTS (SELECT FROM pg_inherits WHERE inhparent = attrelid) THEN ' and its children' END)
    FROM unnest(tables, columns) WITH ORDINALITY AS narrow (attrelid, attnum, place)
        JOIN pg_attribute USING (attrelid, attnum)
    WHERE attinhcount = 0 GROUP BY attrelid ORDER BY min(place);
    RETURN QUERY
    SELECT statement
    FROM unnest(views) WITH ORDINALITY AS view,
        @extschema@.snowflake_view_statements(view::regclass) WITH ORDINALITY AS statement
    ORDER BY view.ordinality, statement.ordinality;
END
$$;
COMMENT ON FUNCTION snowflake_widening_statements(oid, smallint) IS 'internal: part of snowflake_adopt';

-- The column to adopt, if it is one that can be.
CREATE FUNCTION snowflake_adoptable_column(rel regclass, col name) RETURNS pg_catalog.pg_attribute
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := (SELECT pg_attribute FROM pg_attribute WHERE attrelid = rel AND attname = col AND attnum > 0);
    problem text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    ELSIF key.attnum IS NULL THEN
        RAISE undefined_column USING MESSAGE = format('column "%s" of %s does not exist', col, rel),
            HINT = (SELECT format('Give the exact name, without quotes. The columns are: %s.',
                        string_agg(attname, ', ' ORDER BY attnum))
                    FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped);
    ELSIF NOT (SELECT typoutput IN ('int2out'::regproc, 'int4out'::regproc, 'int8out'::regproc)
               FROM pg_type WHERE oid = key.atttypid) THEN
        RAISE datatype_mismatch USING MESSAGE = format(
            'column %I of %s is of type %s, not smallint, integer or bigint', col, rel, key.atttypid::regtype);
    END IF;

    problem := CASE
        WHEN key.attinhcount > 0 THEN 'it is inherited, so adopt the parent table instead'
        WHEN key.attgenerated <> '' THEN 'it is a generated column'
        WHEN EXISTS (SELECT FROM pg_constraint WHERE conrelid = rel AND contype = 'f' AND key.attnum = ANY (conkey))
            THEN 'it references another key, so adopt that key instead' END;
    IF problem IS NOT NULL THEN
        RAISE feature_not_supported USING MESSAGE = format('cannot adopt column %I of %s: %s', col, rel, problem);
    END IF;
    RETURN key;
END
$$;
COMMENT ON FUNCTION snowflake_adoptable_column(regclass, name) IS 'internal: part of snowflake_adopt';

-- row_security is off so that a policy cannot hide the highest value.
CREATE FUNCTION snowflake_adopt(rel regclass, col name, layout snowflake_layout DEFAULT 'default',
        dry_run boolean DEFAULT false)
    RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    key pg_attribute;
    call text;
    old_default pg_attrdef;
    highest bigint;
    next_id bigint;
    statements text[] := '{}';
    statement text;
BEGIN
    IF num_nulls(rel, col, layout, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the arguments of snowflake_adopt cannot be null';
    END IF;
    key := @extschema@.snowflake_adoptable_column(rel, col);
    -- Refuses an unset node before any lock is taken.
    PERFORM @extschema@.snowflake_next(layout);

    IF NOT dry_run THEN
        EXECUTE format('LOCK TABLE %s', rel);
        key := @extschema@.snowflake_adoptable_column(rel, col);
    END IF;

    -- Spelled as pg_get_expr spells it.
    call := left('@extschema@.snowflake_next()'::regprocedure::text, -1)
        || CASE WHEN layout::text = 'default' THEN '' ELSE format('%L::%s', layout, pg_typeof(layout)) END || ')';
    SELECT * INTO old_default FROM pg_attrdef WHERE adrelid = rel AND adnum = key.attnum;
    IF call IS DISTINCT FROM coalesce(pg_get_expr(old_default.adbin, rel),
        (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = key.atttypid))
    THEN
        EXECUTE format('SELECT max(%I) FROM %s', col, rel) INTO highest;
        next_id := @extschema@.snowflake_next(layout);
        IF highest >= next_id THEN
            RAISE invalid_parameter_value USING
                MESSAGE = format('column %I of %s holds %s, which is above the layout''s next ID, %s',
                    col, rel, highest, next_id),
                HINT = (SELECT coalesce('These presets are above it: ' || string_agg(name, ', ') || '.',
                                        'No preset is above it. Give a layout with an earlier epoch.')
                        FROM @extschema@.snowflake_presets AS preset
                        WHERE @extschema@.snowflake_max(clock_timestamp(), preset.layout) >= highest
                            AND layout_ends > now());
        END IF;

        IF key.attidentity <> '' THEN
            statements := statements || format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;', rel, col);
        END IF;
        statements := statements || format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s;', rel, col, call);
        -- A serial's sequence goes too, unless something other than the replaced defaults uses it.
        statements := statements || ARRAY(
            SELECT format('DROP SEQUENCE %s;', owned.objid::regclass)
            FROM pg_depend AS owned JOIN pg_sequence ON seqrelid = owned.objid
            WHERE owned.classid = 'pg_class'::regclass AND owned.refclassid = 'pg_class'::regclass
                AND owned.refobjid = rel AND owned.refobjsubid = key.attnum AND owned.deptype = 'a'
                AND NOT EXISTS (
                    SELECT FROM pg_depend AS user_
                        LEFT JOIN pg_attrdef ON user_.classid = 'pg_attrdef'::regclass AND pg_attrdef.oid = user_.objid
                        LEFT JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
                    WHERE user_.refclassid = 'pg_class'::regclass AND user_.refobjid = seqrelid
                        AND (attname = col AND rel IN (adrelid, pg_partition_root(adrelid))) IS NOT TRUE));
    END IF;
    statements := statements || ARRAY(SELECT @extschema@.snowflake_widening_statements(rel::oid, key.attnum));

    FOREACH statement IN ARRAY statements LOOP
        IF NOT dry_run THEN
            EXECUTE statement;
        END IF;
        RETURN NEXT statement;
    END LOOP;
END
$$;
COMMENT ON FUNCTION snowflake_adopt(regclass, name, snowflake_layout, boolean)
    IS 'moves a column to Snowflake IDs; returns the statements';
CREATE FUNCTION snowflake_ticket(seq regclass) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_ticket(regclass) IS 'the next number of a sequence, from shared memory';

-- Unsafe in parallel because it takes a transaction ID.
CREATE FUNCTION snowflake_ticket_range(seq regclass, count bigint, OUT first bigint, OUT last bigint, OUT step bigint)
    VOLATILE PARALLEL UNSAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_ticket_range(regclass, bigint)
    IS 'a block of a sequence''s numbers, for an application to hand out';

CREATE FUNCTION snowflake_stripe(seq regclass, server integer, servers integer, above bigint DEFAULT 0) RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    definition pg_sequence;
    given numeric;
    first numeric;
BEGIN
    IF num_nulls(seq, server, servers, above) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the arguments of snowflake_stripe cannot be null';
    ELSIF server NOT BETWEEN 1 AND servers THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('server %s is out of range: it must be from 1 to the number of servers, %s', server, servers);
    END IF;

    -- LOCK does not take a sequence. This changes nothing that is not replaced below, and stops nextval and
    -- tickets until the transaction ends.
    EXECUTE format('ALTER SEQUENCE %s START WITH %s', seq, coalesce((SELECT seqstart FROM pg_sequence WHERE seqrelid = seq), 1));

    SELECT * INTO definition FROM pg_sequence WHERE seqrelid = seq;
    IF definition.seqcycle OR definition.seqincrement < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('cannot stripe sequence %s: it cycles or descends', seq);
    END IF;

    EXECUTE format('SELECT last_value::numeric - (NOT is_called)::integer FROM %s', seq) INTO given;
    first := greatest(given, above) + 1;
    first := first + ((server - first) % servers + servers) % servers;
    IF first > definition.seqmax THEN
        RAISE sequence_generator_limit_exceeded USING
            MESSAGE = format('cannot stripe sequence %s: its next number, %s, is above its limit of %s',
                seq, first, definition.seqmax);
    END IF;

    -- START keeps the stripe through TRUNCATE ... RESTART IDENTITY.
    EXECUTE format('ALTER SEQUENCE %s INCREMENT BY %s START WITH %s RESTART', seq, servers, first);
    RETURN first;
END
$$;
COMMENT ON FUNCTION snowflake_stripe(regclass, integer, integer, bigint)
    IS 'makes a sequence give only one server''s share of the numbers; returns its next number';
-- These functions run with the caller's rights, and are called too often to pay for SET search_path. Every
-- name in their bodies is qualified instead, operators and types too.

CREATE TABLE snowflake_counters (
    key text COLLATE "C",
    field text COLLATE "C",
    value bigint NOT NULL,
    PRIMARY KEY (key, field)
);
SELECT pg_catalog.pg_extension_config_dump('snowflake_counters'::pg_catalog.regclass, '');
COMMENT ON TABLE snowflake_counters IS 'the counters of snowflake_incr';

-- A key longer than 300 characters is stored as its start and its SHA-256, which no shorter key can equal.
CREATE TABLE snowflake_once_entries (
    scope text COLLATE "C",
    key text COLLATE "C",
    id bigint NOT NULL,
    PRIMARY KEY (scope, key)
);
SELECT pg_catalog.pg_extension_config_dump('snowflake_once_entries'::pg_catalog.regclass, '');
COMMENT ON TABLE snowflake_once_entries IS 'the IDs that snowflake_once has given';

CREATE FUNCTION snowflake_check_text(name text, value text, longest integer) RETURNS void
    IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('%s cannot be null', name);
    ELSIF octet_length(value) > longest THEN
        RAISE program_limit_exceeded USING
            MESSAGE = format('%s is too long: it has %s bytes, and the limit is %s', name, octet_length(value), longest);
    END IF;
END
$$;
COMMENT ON FUNCTION snowflake_check_text(text, text, integer) IS 'internal: refuses a null or overlong argument';

CREATE FUNCTION snowflake_incr(key text, field text DEFAULT '', by bigint DEFAULT 1) RETURNS bigint
    LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
    IF (pg_catalog.octet_length(key) OPERATOR(pg_catalog.<=) 1000
        AND pg_catalog.octet_length(field) OPERATOR(pg_catalog.<=) 1000 AND $3 IS NOT NULL) IS NOT TRUE
    THEN
        PERFORM @extschema@.snowflake_check_text('key', key, 1000), @extschema@.snowflake_check_text('field', field, 1000);
        RAISE null_value_not_allowed USING MESSAGE = 'by cannot be null';
    END IF;
    INSERT INTO @extschema@.snowflake_counters AS counter VALUES ($1, $2, $3)
        ON CONFLICT (key, field) DO UPDATE SET value = counter.value OPERATOR(pg_catalog.+) excluded.value
        RETURNING value INTO $3;
    RETURN $3;
END
$$;
COMMENT ON FUNCTION snowflake_incr(text, text, bigint) IS 'adds to a gapless, transactional counter; returns its new value';

CREATE FUNCTION snowflake_once(scope text, key text) RETURNS bigint
    LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    given pg_catalog.int8;
BEGIN
    IF (pg_catalog.octet_length(scope) OPERATOR(pg_catalog.<=) 1000
        AND pg_catalog.octet_length(key) OPERATOR(pg_catalog.<=) 300) IS NOT TRUE
    THEN
        PERFORM @extschema@.snowflake_check_text('scope', scope, 1000), @extschema@.snowflake_check_text('key', key, 1048576);
        IF pg_catalog.length(key) OPERATOR(pg_catalog.>) 300 THEN
            key := pg_catalog.left(key, 300) OPERATOR(pg_catalog.||)
                pg_catalog.encode(pg_catalog.sha256(pg_catalog.convert_to(key, 'UTF8')), 'hex');
        END IF;
    END IF;
    -- The insert waits for a racing caller. Above READ COMMITTED it fails with 40001 if that caller's row is
    -- not visible. The loop repeats only if the entry is purged between the two statements.
    FOR attempt IN 1..100 LOOP
        INSERT INTO @extschema@.snowflake_once_entries VALUES ($1, $2, @extschema@.snowflake_next())
            ON CONFLICT DO NOTHING RETURNING id INTO given;
        IF NOT FOUND THEN
            SELECT id INTO given FROM @extschema@.snowflake_once_entries
                WHERE scope OPERATOR(pg_catalog.=) $1 COLLATE pg_catalog."C" AND key OPERATOR(pg_catalog.=) $2 COLLATE pg_catalog."C";
        END IF;
        IF FOUND THEN
            RETURN given;
        END IF;
    END LOOP;
    RAISE serialization_failure USING MESSAGE = 'could not read or add the entry',
        HINT = 'Check for a policy or trigger on snowflake_once_entries that hides it.';
END
$$;
COMMENT ON FUNCTION snowflake_once(text, text) IS 'a new ID the first time, and the same ID from then on';

CREATE FUNCTION snowflake_once_purge(older_than interval) RETURNS bigint STRICT
BEGIN ATOMIC
    WITH purged AS (
        DELETE FROM snowflake_once_entries WHERE id < snowflake_min(pg_catalog.now() - older_than) RETURNING id
    )
    SELECT pg_catalog.count(*) FROM purged;
END;
COMMENT ON FUNCTION snowflake_once_purge(interval) IS 'forgets old entries of snowflake_once; returns how many';
CREATE FUNCTION snowflake_to_base62(id bigint) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_from_base62(text) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_to_base32(id bigint) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_from_base32(text) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_to_base62(bigint) IS 'an ID as 11 characters of 0-9A-Za-z';
COMMENT ON FUNCTION snowflake_from_base62(text) IS 'the inverse of snowflake_to_base62';
COMMENT ON FUNCTION snowflake_to_base32(bigint) IS 'an ID as 13 characters of Crockford''s alphabet';
COMMENT ON FUNCTION snowflake_from_base32(text) IS 'the inverse of snowflake_to_base32';

-- The library reads the first two columns, through the primary key. A failed CHECK would print the row, so
-- snowflake_create_key and the library make the checks instead.
CREATE TABLE snowflake_keys (
    name text COLLATE "C" PRIMARY KEY,
    secret bytea NOT NULL
);
-- Keeps secrets out of pg_statistic.
ALTER TABLE snowflake_keys ALTER secret SET STATISTICS 0;
SELECT pg_catalog.pg_extension_config_dump('snowflake_keys'::pg_catalog.regclass, '');
COMMENT ON TABLE snowflake_keys IS 'the secret keys of snowflake_encrypt; a lost key cannot be replaced';

CREATE FUNCTION snowflake_random_secret() RETURNS bytea
    VOLATILE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_random_secret() IS 'internal: 16 bytes from the system''s random source';

CREATE FUNCTION snowflake_create_key(name text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM @extschema@.snowflake_check_text('name', name, 255);
    INSERT INTO @extschema@.snowflake_keys VALUES ($1, @extschema@.snowflake_random_secret()) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('key "%s" already exists', name),
            HINT = 'A key is never replaced, since what it encrypted could not be read. Choose another name.';
    END IF;
END
$$;
COMMENT ON FUNCTION snowflake_create_key(text) IS 'makes a random secret key for snowflake_encrypt';

CREATE FUNCTION snowflake_encrypt(id bigint, key_name text) RETURNS bigint
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_decrypt(id bigint, key_name text) RETURNS bigint
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_encrypt(bigint, text) IS 'hides an ID''s time and order; authenticates nothing';
COMMENT ON FUNCTION snowflake_decrypt(bigint, text) IS 'the inverse of snowflake_encrypt';
CREATE FUNCTION snowflake_uuid4() RETURNS uuid
    VOLATILE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid4() IS 'a random UUID';

CREATE FUNCTION snowflake_uuid7() RETURNS uuid
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid7() IS 'a time-ordered UUID, rising across the server''s connections';

CREATE FUNCTION snowflake_uuid5(namespace uuid, name text) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid5(uuid, text) IS 'the UUID of a name within a namespace';

CREATE FUNCTION snowflake_uuid_time(uuid) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid_time(uuid) IS 'the time in a UUID of version 1 or 7; otherwise null';

CREATE FUNCTION snowflake_uuid_split(uuid, OUT high bigint, OUT low bigint)
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_uuid_join(high bigint, low bigint) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_uuid_split(uuid) IS 'the two halves of a UUID, as signed numbers';
COMMENT ON FUNCTION snowflake_uuid_join(bigint, bigint) IS 'the inverse of snowflake_uuid_split';

CREATE FUNCTION snowflake_to_uuid(id bigint) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_to_uuid(id bigint, layout snowflake_layout) RETURNS uuid
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_to_uuid(bigint) IS 'an ID as a version 7 UUID with the same time and order';
COMMENT ON FUNCTION snowflake_to_uuid(bigint, snowflake_layout)
    IS 'an ID as a version 7 UUID with the same time and order, in the given layout';

CREATE FUNCTION snowflake_from_uuid(uuid) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_from_uuid(uuid, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_from_uuid(uuid) IS 'the inverse of snowflake_to_uuid';
COMMENT ON FUNCTION snowflake_from_uuid(uuid, snowflake_layout) IS 'the inverse of snowflake_to_uuid, in the given layout';
-- ALTER DEFAULT PRIVILEGES often grants an application everything on new tables, sequences and functions.
-- That must not reach the extension's state, or the two functions that use its keys.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT DISTINCT pg_catalog.format('REVOKE ALL ON %s %s FROM %s', object.kind, object.name,
            CASE WHEN acl.grantee = 0::oid THEN 'PUBLIC' ELSE acl.grantee::regrole::text END)
        FROM (
            SELECT 'TABLE', class.oid::regclass::text, relowner, relacl
            FROM pg_catalog.pg_extension JOIN pg_catalog.pg_class AS class ON class.oid = ANY (extconfig)
            WHERE extname = 'pg_snowflake'::name
            UNION ALL
            SELECT 'FUNCTION', oid::regprocedure::text, proowner, proacl
            FROM pg_catalog.pg_proc
            WHERE oid = 'snowflake_encrypt(bigint, text)'::regprocedure::oid
                OR oid = 'snowflake_decrypt(bigint, text)'::regprocedure::oid
        ) AS object (kind, name, owner, privileges), pg_catalog.aclexplode(object.privileges) AS acl
        WHERE acl.grantee <> object.owner
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- A dump reads the mark, and a restore sets it with setval.
GRANT SELECT ON SEQUENCE snowflake_mark TO PUBLIC;
GRANT UPDATE ON SEQUENCE snowflake_mark TO pg_database_owner;

-- Ownership, not a grant option: grants made under a grant option dump as SET SESSION AUTHORIZATION, which
-- only a superuser can restore. An upgrade script must therefore treat these five as a user's objects.
REVOKE ALL ON FUNCTION snowflake_encrypt(bigint, text), snowflake_decrypt(bigint, text) FROM PUBLIC;
ALTER FUNCTION snowflake_encrypt(bigint, text) OWNER TO pg_database_owner;
ALTER FUNCTION snowflake_decrypt(bigint, text) OWNER TO pg_database_owner;
ALTER TABLE snowflake_counters OWNER TO pg_database_owner;
ALTER TABLE snowflake_once_entries OWNER TO pg_database_owner;
ALTER TABLE snowflake_keys OWNER TO pg_database_owner;
