-- This script runs as a superuser, with a search_path of the target schema, where any role may have put objects
-- first. So every call in these files is qualified or matches its argument types exactly, and a body is either bound
-- here (RETURN) or fixes its own search_path.

-- Relations and internal functions go in pgsnowflake, where migration tools do not take them for the application's.
-- Some tools create every schema that they once saw before they create the extension. Such a schema is made anew, so
-- that nobody keeps a right to it.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    extension pg_extension := (SELECT pg_extension FROM pg_extension WHERE extname = 'pg_snowflake');
    existing pg_namespace := (SELECT pg_namespace FROM pg_namespace WHERE nspname = 'pgsnowflake');
    grantee text;
BEGIN
    -- An extension cannot hold the schema that it is installed in.
    IF existing.oid = extension.extnamespace THEN
        RETURN;
    ELSIF existing.oid IS NOT NULL THEN
        IF NOT (pg_has_role(extension.extowner, existing.nspowner, 'USAGE')
            OR (SELECT rolsuper FROM pg_roles WHERE oid = existing.nspowner))
        THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('schema pgsnowflake belongs to role %s', existing.nspowner::regrole),
                HINT = 'pg_snowflake needs that name for itself. Have the role drop or rename its schema.';
        END IF;
        BEGIN
            DROP SCHEMA pgsnowflake RESTRICT;
        EXCEPTION WHEN dependent_objects_still_exist THEN
            RAISE duplicate_schema USING MESSAGE = 'schema pgsnowflake already exists, and is in use',
                HINT = 'pg_snowflake needs that name for itself. Rename the schema, or empty it.';
        END;
    END IF;

    CREATE SCHEMA pgsnowflake;
    COMMENT ON SCHEMA pgsnowflake IS 'the state and the internal functions of pg_snowflake';
    -- Default privileges could let others create objects in it.
    FOR grantee IN
        SELECT DISTINCT CASE WHEN acl.grantee = 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        FROM pg_namespace, aclexplode(nspacl) AS acl WHERE nspname = 'pgsnowflake' AND acl.grantee <> nspowner
    LOOP
        EXECUTE format('REVOKE ALL ON SCHEMA pgsnowflake FROM %s', grantee);
    END LOOP;
    GRANT USAGE ON SCHEMA pgsnowflake TO PUBLIC;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS
CREATE TYPE snowflake_layout;

CREATE FUNCTION pgsnowflake.snowflake_layout_in(cstring) RETURNS snowflake_layout
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_out(snowflake_layout) RETURNS cstring
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_recv(internal) RETURNS snowflake_layout
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_send(snowflake_layout) RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

CREATE TYPE snowflake_layout (
    INPUT = pgsnowflake.snowflake_layout_in, OUTPUT = pgsnowflake.snowflake_layout_out,
    RECEIVE = pgsnowflake.snowflake_layout_recv, SEND = pgsnowflake.snowflake_layout_send,
    INTERNALLENGTH = 16, ALIGNMENT = double
);

CREATE FUNCTION pgsnowflake.snowflake_layout_eq(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_layout_ne(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE PARALLEL SAFE RETURN NOT pgsnowflake.snowflake_layout_eq($1, $2);
CREATE OPERATOR = (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_eq,
    RESTRICT = pg_catalog.eqsel, JOIN = pg_catalog.eqjoinsel
);
CREATE OPERATOR <> (
    LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_ne,
    RESTRICT = pg_catalog.neqsel, JOIN = pg_catalog.neqjoinsel
);

CREATE FUNCTION snowflake_layout_end(layout snowflake_layout) RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';

COMMENT ON TYPE snowflake_layout IS 'how an ID''s bits divide into time, node and sequence: a preset''s name or JSON';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_in(cstring) IS 'I/O';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_out(snowflake_layout) IS 'I/O';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_recv(internal) IS 'I/O';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_send(snowflake_layout) IS 'I/O';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_eq(snowflake_layout, snowflake_layout) IS 'implementation of = operator';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_ne(snowflake_layout, snowflake_layout) IS 'implementation of <> operator';
COMMENT ON FUNCTION snowflake_layout_end(snowflake_layout) IS 'the first instant that a layout cannot hold';
COMMENT ON OPERATOR = (snowflake_layout, snowflake_layout) IS 'equal';  -- noqa: PRS
COMMENT ON OPERATOR <> (snowflake_layout, snowflake_layout) IS 'not equal';
-- Layouts sort and hash by their 16 bytes, which is what PostgreSQL's functions for uuid do. The order means
-- nothing, but GROUP BY, DISTINCT and indexes need one.

CREATE FUNCTION pgsnowflake.snowflake_layout_cmp(snowflake_layout, snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_cmp';
CREATE FUNCTION pgsnowflake.snowflake_layout_hash(snowflake_layout) RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_hash';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_cmp(snowflake_layout, snowflake_layout) IS 'internal: B-tree support';
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_hash(snowflake_layout) IS 'internal: hash support';

CREATE FUNCTION pgsnowflake.snowflake_layout_lt(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_lt';
CREATE OPERATOR < (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_lt);
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_lt(snowflake_layout, snowflake_layout) IS 'implementation of < operator';
COMMENT ON OPERATOR < (snowflake_layout, snowflake_layout) IS 'less than';  -- noqa: PRS

CREATE FUNCTION pgsnowflake.snowflake_layout_le(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_le';
CREATE OPERATOR <= (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_le);
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_le(snowflake_layout, snowflake_layout) IS 'implementation of <= operator';
COMMENT ON OPERATOR <= (snowflake_layout, snowflake_layout) IS 'less than or equal';

CREATE FUNCTION pgsnowflake.snowflake_layout_ge(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_ge';
CREATE OPERATOR >= (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_ge);
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_ge(snowflake_layout, snowflake_layout) IS 'implementation of >= operator';
COMMENT ON OPERATOR >= (snowflake_layout, snowflake_layout) IS 'greater than or equal';

CREATE FUNCTION pgsnowflake.snowflake_layout_gt(snowflake_layout, snowflake_layout) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'uuid_gt';
CREATE OPERATOR > (LEFTARG = snowflake_layout, RIGHTARG = snowflake_layout, FUNCTION = pgsnowflake.snowflake_layout_gt);
COMMENT ON FUNCTION pgsnowflake.snowflake_layout_gt(snowflake_layout, snowflake_layout) IS 'implementation of > operator';
COMMENT ON OPERATOR > (snowflake_layout, snowflake_layout) IS 'greater than';

CREATE OPERATOR CLASS pgsnowflake.snowflake_layout_ops DEFAULT FOR TYPE snowflake_layout USING btree AS
    OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >,
    FUNCTION 1 pgsnowflake.snowflake_layout_cmp(snowflake_layout, snowflake_layout);
CREATE OPERATOR CLASS pgsnowflake.snowflake_layout_ops DEFAULT FOR TYPE snowflake_layout USING hash AS
    OPERATOR 1 =, FUNCTION 1 pgsnowflake.snowflake_layout_hash(snowflake_layout);
COMMENT ON OPERATOR FAMILY pgsnowflake.snowflake_layout_ops USING btree IS 'layouts by their bytes';
COMMENT ON OPERATOR FAMILY pgsnowflake.snowflake_layout_ops USING hash IS 'layouts by their bytes';
COMMENT ON OPERATOR CLASS pgsnowflake.snowflake_layout_ops USING btree IS 'layouts by their bytes';
COMMENT ON OPERATOR CLASS pgsnowflake.snowflake_layout_ops USING hash IS 'layouts by their bytes';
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

CREATE FUNCTION pgsnowflake.snowflake_named_layouts() RETURNS TABLE (name text, layout snowflake_layout)
    IMMUTABLE PARALLEL SAFE ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_named_layouts() IS 'internal: the rows of snowflake_presets';

CREATE VIEW pgsnowflake.snowflake_presets AS
    SELECT name, layout, snowflake_time(0::bigint, layout) AS epoch, snowflake_layout_end(layout) AS layout_ends
    FROM pgsnowflake.snowflake_named_layouts();
GRANT SELECT ON pgsnowflake.snowflake_presets TO PUBLIC;
COMMENT ON VIEW pgsnowflake.snowflake_presets IS 'the layouts that have names';
-- What a search by time is planned into. src/server/planner explains how.

CREATE FUNCTION pgsnowflake.snowflake_time_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_time_support(internal) IS 'internal: planner support';
ALTER FUNCTION snowflake_time(bigint) SUPPORT pgsnowflake.snowflake_time_support;  -- noqa: PRS
ALTER FUNCTION snowflake_time(bigint, snowflake_layout) SUPPORT pgsnowflake.snowflake_time_support;

-- These never fail, so they can take another table's column into an index scan under row security.
CREATE FUNCTION pgsnowflake.snowflake_first_id(at timestamptz, inclusive boolean) RETURNS bigint
    IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_first_id(at timestamptz, inclusive boolean, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_first_id(timestamptz, boolean)
    IS 'internal: the lowest ID whose time is later, or also equal; null if no bigint is that high';
COMMENT ON FUNCTION pgsnowflake.snowflake_first_id(timestamptz, boolean, snowflake_layout)
    IS 'internal: the same, in the given layout';

CREATE FUNCTION pgsnowflake.snowflake_last_id(at timestamptz, inclusive boolean) RETURNS bigint
    IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_last_id(at timestamptz, inclusive boolean, layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_last_id(timestamptz, boolean)
    IS 'internal: the highest ID whose time is earlier, or also equal; -1 if there is none';
COMMENT ON FUNCTION pgsnowflake.snowflake_last_id(timestamptz, boolean, snowflake_layout)
    IS 'internal: the same, in the given layout';

-- A cast would fail for a value that timestamptz cannot hold, where a comparison does not.
CREATE FUNCTION pgsnowflake.snowflake_instant(at timestamp) RETURNS timestamptz
    STABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_instant_of_timestamp';
CREATE FUNCTION pgsnowflake.snowflake_instant(at date) RETURNS timestamptz
    STABLE STRICT LEAKPROOF PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_instant_of_date';
COMMENT ON FUNCTION pgsnowflake.snowflake_instant(timestamp) IS 'internal: a cast that gives an infinity on overflow';
COMMENT ON FUNCTION pgsnowflake.snowflake_instant(date) IS 'internal: a cast that gives an infinity on overflow';

CREATE FUNCTION pgsnowflake.snowflake_above_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pgsnowflake.snowflake_above(id bigint, before bigint) RETURNS boolean
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'int8gt'
    SUPPORT pgsnowflake.snowflake_above_support;  -- noqa: PRS
COMMENT ON FUNCTION pgsnowflake.snowflake_above_support(internal) IS 'internal: planner support';
COMMENT ON FUNCTION pgsnowflake.snowflake_above(bigint, bigint) IS 'internal: >, in a form that prunes partitions';

-- Not declared STRICT: the planner inlines a strict function only if its body is strict, which AND is not.
CREATE FUNCTION snowflake_between(id bigint, "from" timestamptz, "to" timestamptz) RETURNS boolean
    IMMUTABLE PARALLEL SAFE
    RETURN pgsnowflake.snowflake_above(id, pgsnowflake.snowflake_last_id("from", false))
        AND id <= pgsnowflake.snowflake_last_id("to", false);
CREATE FUNCTION snowflake_between(id bigint, "from" timestamptz, "to" timestamptz, layout snowflake_layout)
    RETURNS boolean IMMUTABLE PARALLEL SAFE
    RETURN pgsnowflake.snowflake_above(id, pgsnowflake.snowflake_last_id("from", false, layout))
        AND id <= pgsnowflake.snowflake_last_id("to", false, layout);
COMMENT ON FUNCTION snowflake_between(bigint, timestamptz, timestamptz)
    IS 'whether an ID''s time lies in [from, to); uses indexes and prunes partitions';
COMMENT ON FUNCTION snowflake_between(bigint, timestamptz, timestamptz, snowflake_layout)
    IS 'whether an ID''s time lies in [from, to), in the given layout';
-- The library finds the mark as the only sequence registered for dumps.
CREATE SEQUENCE pgsnowflake.snowflake_mark MINVALUE 0;
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_mark'::pg_catalog.regclass, '');
COMMENT ON SEQUENCE pgsnowflake.snowflake_mark IS 'a Unix time in milliseconds above every ID drawn in this database';

CREATE FUNCTION pgsnowflake.snowflake_seed_mark() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
SELECT pgsnowflake.snowflake_seed_mark();
DROP FUNCTION pgsnowflake.snowflake_seed_mark();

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

CREATE FUNCTION pgsnowflake.snowflake_generators()
    RETURNS TABLE (layout snowflake_layout, last_id bigint, mark timestamptz, waits bigint)
    VOLATILE PARALLEL SAFE ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_generators() IS 'internal: the rows of snowflake_status';

CREATE VIEW pgsnowflake.snowflake_status AS
    SELECT id.datacenter, id.machine, generator.layout, generator.last_id,
        id.created_at - pg_catalog.clock_timestamp() AS lead, generator.mark, generator.waits,
        snowflake_layout_end(generator.layout) AS layout_ends
    FROM pgsnowflake.snowflake_generators() AS generator, snowflake_decode(generator.last_id, generator.layout) AS id;
GRANT SELECT ON pgsnowflake.snowflake_status TO PUBLIC;
COMMENT ON VIEW pgsnowflake.snowflake_status IS 'one row for each generator that the server has used since it started';
-- A set of one row, so that (snowflake_health()).* calls it once.
CREATE FUNCTION snowflake_health()
    RETURNS TABLE (datacenter integer, machine integer, node_source text, id_lead interval, mark_lead interval,
        can_draw boolean, error_code text, problem text, hint text,
        lease_ends timestamptz, lease_left interval, lease_problem text)
    VOLATILE PARALLEL RESTRICTED ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_health(layout snowflake_layout)
    RETURNS TABLE (datacenter integer, machine integer, node_source text, id_lead interval, mark_lead interval,
        can_draw boolean, error_code text, problem text, hint text,
        lease_ends timestamptz, lease_left interval, lease_problem text)
    VOLATILE PARALLEL RESTRICTED ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_health() IS 'whether snowflake_next() would work, and if not, why; draws nothing';
COMMENT ON FUNCTION snowflake_health(snowflake_layout) IS 'whether snowflake_next(layout) would work, and if not, why';

CREATE FUNCTION snowflake_confirm_node() RETURNS void
    VOLATILE PARALLEL UNSAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_confirm_node() IS 'lets a copy of a server draw IDs, once it has a node of its own';
-- No NOT NULL: a domain with that constraint can make a table impossible to restore.
CREATE DOMAIN snowflake_serial AS bigint DEFAULT snowflake_next();
COMMENT ON DOMAIN snowflake_serial IS 'a bigint whose default is snowflake_next(); for keys, not for references';

-- ADD COLUMN parent snowflake_serial REFERENCES p fills the column with new IDs, and PostgreSQL marks the
-- constraint valid without checking it, because the column has no default of its own.
CREATE FUNCTION pgsnowflake.snowflake_guard_foreign_keys() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_guard_foreign_keys()
    IS 'internal: refuses a foreign key from a snowflake_serial column';

CREATE EVENT TRIGGER snowflake_guard_foreign_keys ON ddl_command_start  -- noqa: PRS
    WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA', 'ALTER TYPE')
    EXECUTE FUNCTION pgsnowflake.snowflake_guard_foreign_keys();
ALTER EVENT TRIGGER snowflake_guard_foreign_keys ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER snowflake_guard_foreign_keys IS 'refuses a foreign key from a snowflake_serial column';
CREATE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer) RETURNS bigint
    WINDOW IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION snowflake_backdate(at timestamptz, datacenter integer, machine integer, layout snowflake_layout)
    RETURNS bigint WINDOW IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_backdate(timestamptz, integer, integer)
    IS 'distinct, rising IDs for old rows; use OVER (ORDER BY at)';
COMMENT ON FUNCTION snowflake_backdate(timestamptz, integer, integer, snowflake_layout)
    IS 'distinct, rising IDs for old rows, in the given layout';
-- What the helpers read about a table and its key.

-- A table and all of its partitions and children, each after its parent. Unlike pg_partition_tree, it locks none.
CREATE FUNCTION pgsnowflake.snowflake_family(rel oid) RETURNS SETOF oid
    STABLE STRICT ROWS 2 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    generation oid[] := ARRAY[rel];
BEGIN
    WHILE generation <> '{}' LOOP
        RETURN QUERY SELECT unnest(generation);
        generation := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (generation) ORDER BY 1);
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_family(oid) IS 'internal: a table with its partitions and children';

-- The TOAST tables of these. Autovacuum works on one without a lock on its table.
CREATE FUNCTION pgsnowflake.snowflake_toast_tables(tables oid[]) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT reltoastrelid FROM pg_class WHERE oid = ANY (tables) AND reltoastrelid <> 0
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_toast_tables(oid[]) IS 'internal: the TOAST tables of tables';

-- The publications that send changes of any of these tables. Unlike pg_publication_tables, it opens no other table.
CREATE FUNCTION pgsnowflake.snowflake_publications(tables oid[]) RETURNS TABLE (publication oid, relation oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH logged (relation) AS (
        SELECT oid FROM pg_class WHERE oid = ANY (tables) AND relpersistence = 'p' AND EXISTS (TABLE pg_publication)
    )
    SELECT oid, relation FROM pg_publication, logged WHERE puballtables
    UNION
    -- A publication's member, whether a table or a schema, depends on both.
    SELECT publication, relation
    FROM (
        SELECT relation, named.*
        FROM logged, unnest(relation || ARRAY(SELECT pg_partition_ancestors(relation)::oid)) AS ancestor,
            LATERAL (VALUES ('pg_class'::regclass::oid, ancestor),
                ('pg_namespace'::regclass, (SELECT relnamespace FROM pg_class WHERE oid = ancestor))) AS named
        OFFSET 0
    ) AS candidate (relation, class, object) JOIN (
        SELECT owner.refobjid, member.refclassid, member.refobjid
        FROM pg_depend AS owner JOIN pg_depend AS member USING (classid, objid)
        WHERE owner.refclassid = 'pg_publication'::regclass OFFSET 0
    ) AS member (publication, class, object) USING (class, object)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_publications(oid[]) IS 'internal: the publications of tables';

CREATE FUNCTION pgsnowflake.snowflake_scan_highest(rel oid, col integer, at_least bigint, at_most bigint) RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_scan_highest(oid, integer, bigint, bigint)
    IS 'internal: a column''s highest value, which no policy hides from the table''s owner';

-- Whether a query by the table's owner sees all of its rows.
CREATE FUNCTION pgsnowflake.snowflake_can_query(rel oid) RETURNS boolean
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT (relrowsecurity AND relforcerowsecurity) AND has_schema_privilege(relowner, relnamespace, 'USAGE')
        AND has_table_privilege(relowner, oid, 'SELECT')
    FROM pg_class WHERE oid = rel
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_can_query(oid) IS 'internal: whether an owner can read all of a table';

-- A column's highest value within two bounds, in a table and its children.
CREATE FUNCTION pgsnowflake.snowflake_highest(rel regclass, col name, at_least bigint DEFAULT '-9223372036854775808',
        at_most bigint DEFAULT 9223372036854775807)
    RETURNS bigint STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    IF pgsnowflake.snowflake_can_query(rel) THEN
        RETURN pgsnowflake.snowflake_as_owner(rel, format(
            'SELECT max(%I) FROM %s WHERE %1$I BETWEEN %3$L::bigint AND %4$L::bigint', col, rel, at_least, at_most))::text;
    END IF;
    RETURN max(pgsnowflake.snowflake_scan_highest(member, attnum, at_least, at_most))
    FROM pgsnowflake.snowflake_family(rel) AS member
        JOIN pg_class ON oid = member AND relkind = 'r'
        JOIN pg_attribute ON (attrelid, attname) = (member, col);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_highest(regclass, name, bigint, bigint) IS 'internal: a column''s highest value';

-- The column's default, or else its type's. If that is a call of snowflake_next, it draws IDs, and its layout and node
-- are given where they are constants.
CREATE FUNCTION pgsnowflake.snowflake_column_default(key pg_catalog.pg_attribute,
        OUT expression text, OUT draws boolean, OUT layout snowflake_layout, OUT datacenter integer, OUT machine integer)
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    tree pg_node_tree := coalesce(
        (SELECT adbin FROM pg_attrdef WHERE (adrelid, adnum) = (key.attrelid, key.attnum)),
        (SELECT typdefaultbin FROM pg_type WHERE oid = key.atttypid));
    -- The arguments that are constants, not parts of an expression. Each may be named.
    constants text[];
    arguments integer;
BEGIN
    expression := pg_get_expr(tree, 0);
    SELECT pronargs INTO arguments FROM pg_proc
    WHERE oid = substring(tree::text FROM '^(?:[{](?:COERCETODOMAIN|RELABELTYPE) :arg )*[{]FUNCEXPR :funcid ([0-9]+)')::oid
        AND proname = 'snowflake_next'
        AND pronamespace = (SELECT extnamespace FROM pg_extension WHERE extname = 'pg_snowflake');
    draws := FOUND;
    IF NOT draws THEN
        RETURN;
    END IF;

    layout := CASE WHEN arguments IN (0, 2) THEN 'default' ELSE coalesce(
        substring(expression FROM '(?:snowflake_next[(]|, )(?:layout => )?''([^'']*)''::[^'',()]*snowflake_layout[)]$'),
        substring(expression FROM 'layout => ''([^'']*)''::[^'',()]*snowflake_layout, ')) END;
    constants := regexp_match(expression, 'snowflake_next[(]([0-9]+), ([0-9]+)[,)]');
    datacenter := coalesce(constants[1], substring(expression FROM '[( ]datacenter => ([0-9]+)[,)]'));
    machine := coalesce(constants[2], substring(expression FROM '[( ]machine => ([0-9]+)[,)]'));
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_column_default(pg_catalog.pg_attribute) IS 'internal: a column''s default';

CREATE FUNCTION pgsnowflake.snowflake_need_layout(key pg_catalog.pg_attribute) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('cannot tell the layout of column %I of %s', key.attname, key.attrelid::regclass),
        DETAIL = 'Its default is not a call of snowflake_next with a constant layout.',
        HINT = 'If it holds Snowflake IDs, pass their layout, or set its default to snowflake_next(''<their layout>'').';
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_need_layout(pg_catalog.pg_attribute)
    IS 'internal: refuses a column whose layout is not known';

-- Rows that had small keys before they were adopted decode to the layout's first day. This is its last ID.
CREATE FUNCTION pgsnowflake.snowflake_last_small_key(layout snowflake_layout) RETURNS bigint
    STABLE
    RETURN snowflake_max(snowflake_time(0::bigint, layout) OPERATOR(pg_catalog.+) '24 hours'::interval, layout);
COMMENT ON FUNCTION pgsnowflake.snowflake_last_small_key(snowflake_layout) IS 'internal: the last ID of the first day';

CREATE FUNCTION pgsnowflake.snowflake_words(text text) RETURNS text[]
    IMMUTABLE STRICT
    RETURN pg_catalog.array_remove(
        pg_catalog.regexp_split_to_array(pg_catalog.lower(text COLLATE "C"), '[^[:alnum:]_]+'::text), ''::text);
COMMENT ON FUNCTION pgsnowflake.snowflake_words(text) IS 'internal: the words of a name or a body, in lower case';
-- How every helper takes its locks on a live database.
--
-- A request for a strong lock makes all later clients queue behind it, and one that is made while another lock is held
-- can deadlock. So a helper waits outside the queues, holding nothing, until every transaction in its way is a short
-- one. Only then does it ask, for one turn of 100 ms at most, and if that fails it gives everything back.
--
-- A client looks for a deadlock once it has waited for deadlock_timeout. Any that is in the way of an attempt took its
-- lock at most two turns before, and the attempt lasts for one more. So the attempt ends before that client looks.

-- The mode is spelled as in LOCK: ACCESS SHARE, SHARE UPDATE EXCLUSIVE, SHARE ROW EXCLUSIVE or ACCESS EXCLUSIVE.
CREATE TYPE pgsnowflake.snowflake_lock AS (relation oid, mode text);
COMMENT ON TYPE pgsnowflake.snowflake_lock IS 'internal: a lock that a helper needs';

-- The other transactions that are in the way of these locks. GRANT and REVOKE lock only the relation's catalog row.
CREATE FUNCTION pgsnowflake.snowflake_lock_holders(locks pgsnowflake.snowflake_lock[])
    RETURNS TABLE (transaction text, pid integer, relation oid, mode text)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH held AS MATERIALIZED (
        SELECT * FROM pg_locks WHERE granted AND pid IS DISTINCT FROM pg_backend_pid()
    ), mode (name, strength) AS (
        -- Against the four modes that are asked for, two conflict if their strengths add up to 8.
        VALUES ('accessshare', 0), ('rowshare', 1), ('rowexclusive', 3), ('shareupdateexclusive', 4), ('share', 5),
            ('sharerowexclusive', 6), ('exclusive', 7), ('accessexclusive', 8)
    )
    SELECT virtualtransaction, pid, wanted.relation, held.mode
    FROM unnest(locks) AS wanted
        JOIN held USING (relation)
        JOIN mode AS ours ON ours.name = lower(replace(wanted.mode, ' ', '') COLLATE "C")
        JOIN mode AS theirs ON theirs.name || 'lock' = lower(held.mode COLLATE "C")
    WHERE locktype = 'relation' AND ours.strength + theirs.strength >= 8
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    UNION ALL
    SELECT virtualtransaction, pid, wanted.relation, 'an uncommitted change'
    FROM unnest(locks) AS wanted JOIN pg_class ON oid = wanted.relation JOIN held ON transactionid = pg_class.xmax
    WHERE wanted.mode = 'ACCESS EXCLUSIVE' AND held.mode = 'ExclusiveLock'
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_lock_holders(pgsnowflake.snowflake_lock[]) IS 'internal: part of locking';

-- Null if the caller has no right to take the lock by name. The statement that needs it will then take it.
CREATE FUNCTION pgsnowflake.snowflake_lock_statement(relation oid, mode text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    toasted oid := (SELECT refobjid FROM pg_class JOIN pg_depend ON (classid, objid) = (pg_class.tableoid, oid)
                    WHERE oid = relation AND relkind = 't' AND deptype = 'i');
BEGIN
    RETURN CASE
        WHEN relkind IN ('r', 'p') AND toasted IS NULL
            AND has_table_privilege(oid, CASE mode WHEN 'ACCESS SHARE' THEN 'SELECT' ELSE 'UPDATE, DELETE, TRUNCATE' END)
            THEN format('LOCK TABLE ONLY %s IN %s MODE', oid::regclass, mode)
        -- LOCK refuses a sequence, and would take all of a view's tables. Naming the owner again changes nothing.
        WHEN mode = 'ACCESS EXCLUSIVE' AND pg_has_role(relowner, 'USAGE')
            THEN format('ALTER TABLE %s OWNER TO %s', oid::regclass, relowner::regrole)
        -- Nor does resetting an option that does not exist. That locks the TOAST table too.
        WHEN mode = 'SHARE UPDATE EXCLUSIVE' AND pg_has_role(relowner, 'USAGE') AND relkind IN ('r', 'm')
            THEN format('ALTER TABLE %s RESET (toast.pg_snowflake)', oid::regclass) END
    FROM pg_class WHERE oid = coalesce(toasted, relation) AND has_schema_privilege(relnamespace, 'USAGE');
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_lock_statement(oid, text) IS 'internal: part of locking';

CREATE FUNCTION pgsnowflake.snowflake_set_lock_timeout(timeout interval) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- 0 would mean no limit.
    PERFORM set_config('lock_timeout', greatest(1, ceil(extract(epoch FROM timeout) * 1000))::text, true);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_set_lock_timeout(interval) IS 'internal: part of locking';

-- Takes the full lock on a gate that this transaction has closed, or raises 55P03 at ends.
--
-- It must not queue behind a reader, who would be killed as deadlocked if it went on to write. NOWAIT sees to that, but
-- before 17 it also fails whenever a writer waits at the gate. A plain request passes those writers, so there it is made,
-- for a millisecond, once the table has been seen without a reader. The first 10 ms are left to NOWAIT: where clients
-- do read and then write, one of them is at the gate by then, holding its reader's lock, and no request is made.
CREATE FUNCTION pgsnowflake.snowflake_pass_gate(gate oid, statement text, ends timestamptz) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1 ms' AS $$
DECLARE
    may_ask_from timestamptz := CASE WHEN current_setting('server_version_num')::integer < 170000
        THEN clock_timestamp() + '10 ms' END;
BEGIN
    LOOP
        BEGIN
            EXECUTE statement || CASE WHEN clock_timestamp() > may_ask_from AND NOT EXISTS (
                SELECT FROM pg_locks WHERE relation = gate AND granted AND pid IS DISTINCT FROM pg_backend_pid()
            ) THEN '' ELSE ' NOWAIT' END;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF clock_timestamp() > ends THEN
                RAISE;
            END IF;
            PERFORM pg_sleep(0.001);
        END;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_pass_gate(oid, text, timestamptz) IS 'internal: part of locking';

-- Takes all of the locks, in order and within one turn, or else none. Returns the relation that it could not get.
--
-- No order works while some clients write to a table and then to one that references it, and others only to the second,
-- whose foreign key then reads the first. Closing the first as a gate, to writers alone, lets both kinds finish.
CREATE FUNCTION pgsnowflake.snowflake_try_locks(locks pgsnowflake.snowflake_lock[], gate oid, turn interval) RETURNS oid
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ends timestamptz := clock_timestamp() + turn;
    lock pgsnowflake.snowflake_lock;
    statement text;
BEGIN
    IF gate IS NOT NULL THEN
        locks := ROW(gate, 'SHARE ROW EXCLUSIVE')::pgsnowflake.snowflake_lock || locks;
    END IF;
    FOREACH lock IN ARRAY locks LOOP
        statement := pgsnowflake.snowflake_lock_statement(lock.relation, lock.mode);
        CONTINUE WHEN statement IS NULL;
        IF (lock.relation, lock.mode) = (gate, 'ACCESS EXCLUSIVE') AND starts_with(statement, 'LOCK') THEN
            PERFORM pgsnowflake.snowflake_pass_gate(gate, statement, ends);
        ELSE
            PERFORM pgsnowflake.snowflake_set_lock_timeout(ends - clock_timestamp());
            EXECUTE statement;
        END IF;
    END LOOP;
    RETURN NULL;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
    -- The last is for a relation that was dropped or renamed meanwhile.
    RETURN lock.relation;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_try_locks(pgsnowflake.snowflake_lock[], oid, interval)
    IS 'internal: part of locking';

-- Raises 55P03 if time is up, or if a holder waits for the caller's own transaction and so can never finish.
CREATE FUNCTION pgsnowflake.snowflake_check_patience(rel oid, locks pgsnowflake.snowflake_lock[], lasting text[],
        overdue boolean)
    RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holder record;
BEGIN
    SELECT held.*, lasts, lasts AND pg_backend_pid() IN (
            WITH RECURSIVE awaited (process) AS (
                SELECT pid UNION SELECT unnest(pg_blocking_pids(process)) FROM awaited
            )
            TABLE awaited) AS stuck
    INTO holder
    FROM pgsnowflake.snowflake_lock_holders(locks) AS held, coalesce(transaction = ANY (lasting), true) AS lasts
    ORDER BY stuck DESC, lasts DESC, pid LIMIT 1;

    IF overdue AND holder.lasts IS NOT TRUE THEN
        RAISE lock_not_available USING MESSAGE = format('could not get all of the locks for %s at once', rel::regclass),
            DETAIL = coalesce('Short transactions, such as that of process ' || holder.pid || ', kept some of them in use.',
                'Other transactions kept some of them in use, or something else that the call reads.'),
            HINT = 'Try again at a quieter time, or raise lock_timeout to keep trying for longer.';
    ELSIF overdue OR holder.stuck THEN
        RAISE lock_not_available USING
            MESSAGE = format('could not lock %s, on which %s holds %s', holder.relation::regclass,
                coalesce('process ' || holder.pid, 'a prepared transaction'), holder.mode),
            HINT = CASE WHEN holder.stuck
                THEN 'That process is waiting for this transaction to end. End it, and try again in one of its own.'
                ELSE 'Try again once that transaction has ended, or raise lock_timeout to keep trying for longer.' END;
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_check_patience(oid, pgsnowflake.snowflake_lock[], text[], boolean)
    IS 'internal: part of locking';

-- Takes the locks that one query lists, then runs another for rel and returns its rows. Both queries must qualify names.
--
-- The work is part of the attempt. So a lock that was not listed is waited for no longer than the others.
CREATE FUNCTION pgsnowflake.snowflake_with_locks(rel oid, locks text, work text) RETURNS text[]
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    callers_timeout text := current_setting('lock_timeout');
    patience interval := coalesce(nullif(callers_timeout::interval, '0'), '1 minute');
    deadline timestamptz := clock_timestamp() + patience;
    deadlock_timeout interval := current_setting('deadlock_timeout');
    turn interval := least('100 ms', deadlock_timeout / 4, patience / 4);
    listing text := format('SELECT ARRAY(SELECT ROW(lock.*)::pgsnowflake.snowflake_lock FROM (%s) AS lock)', locks);
    wanted pgsnowflake.snowflake_lock[] := ARRAY[ROW(rel, 'ACCESS SHARE')];
    listed_again pgsnowflake.snowflake_lock[];
    -- Transactions in the way: now, a turn ago, and both times.
    holders text[];
    earlier text[];
    lasting text[];
    vacuumed oid;
    attempts integer := 0;
    -- Relations that an attempt could not get, the latest first.
    contended oid[] := '{}';
    gate oid;
    missed oid;
    working_since timestamptz;
    place text;
    result text[];
BEGIN
    LOOP
        BEGIN
            PERFORM pgsnowflake.snowflake_set_lock_timeout(turn);
            EXECUTE listing INTO wanted;
            earlier := holders;
            PERFORM pg_stat_clear_snapshot() WHERE earlier IS NOT NULL;
            SELECT coalesce(array_agg(transaction), '{}'), array_agg(transaction) FILTER (WHERE lasts),
                -- Only a worker of autovacuum has no user.
                CASE WHEN bool_and(EXISTS (SELECT FROM pg_stat_get_activity(pid) WHERE usesysid IS NULL AND held.pid > 0))
                    FILTER (WHERE lasts) THEN min(relation) FILTER (WHERE lasts) END
            INTO holders, lasting, vacuumed
            FROM pgsnowflake.snowflake_lock_holders(wanted) AS held,
                coalesce(transaction = ANY (earlier), false) AS lasts;

            IF vacuumed IS NOT NULL THEN
                -- Autovacuum yields to a request that has waited for deadlock_timeout. This one holds up no client.
                holders := NULL;
                PERFORM pgsnowflake.snowflake_try_locks(
                    ARRAY[ROW(vacuumed, 'SHARE UPDATE EXCLUSIVE')::pgsnowflake.snowflake_lock], NULL,
                    least(deadlock_timeout * 2, deadline - clock_timestamp()));
            ELSIF holders = '{}' OR earlier IS NOT NULL AND lasting IS NULL THEN
                -- Every other attempt has rel as its gate. The rest learn the order in which clients take the locks.
                attempts := attempts + 1;
                gate := (SELECT min(relation) FROM unnest(wanted)
                         WHERE attempts % 2 = 0 AND (relation, mode) = (rel, 'ACCESS EXCLUSIVE'));
                missed := pgsnowflake.snowflake_try_locks(ARRAY(
                    SELECT ROW(relation, mode)::pgsnowflake.snowflake_lock FROM unnest(wanted) WITH ORDINALITY
                    ORDER BY CASE WHEN gate IS NULL THEN array_position(contended, relation) END, ordinality), gate, turn);
                IF missed IS NULL THEN
                    -- The catalog may have changed before the locks were granted.
                    PERFORM pgsnowflake.snowflake_set_lock_timeout(turn);
                    EXECUTE listing INTO listed_again;
                    IF NOT EXISTS (SELECT * FROM unnest(listed_again) EXCEPT SELECT * FROM unnest(wanted)) THEN
                        working_since := clock_timestamp();
                        EXECUTE format('SELECT ARRAY(%s)::text[]', work) INTO result;
                        PERFORM set_config('lock_timeout', callers_timeout, true);
                        RETURN result;
                    END IF;
                ELSIF gate IS NULL THEN
                    contended := missed || array_remove(contended, missed);
                END IF;
            END IF;
            RAISE lock_not_available;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            -- Clients have waited for long work, and should not have to again.
            IF clock_timestamp() - working_since > turn + '200 ms'
                AND EXISTS (SELECT FROM unnest(wanted) WHERE mode ~ 'EXCL')
            THEN
                GET STACKED DIAGNOSTICS place = PG_EXCEPTION_CONTEXT;
                RAISE lock_not_available USING
                    MESSAGE = format('could not get a lock that the work on %s turned out to need', rel::regclass),
                    DETAIL = 'It was waiting in: ' || split_part(place, chr(10), 1),
                    HINT = 'Nothing has changed. Try again when nothing that this statement uses is locked.';
            END IF;
        WHEN internal_error THEN
            -- A GRANT or REVOKE committed while the work waited for its catalog row. This message is never translated.
            IF SQLERRM NOT LIKE 'tuple concurrently %' THEN
                RAISE;
            END IF;
        END;
        working_since := NULL;
        PERFORM pg_sleep_for(turn);
        IF lasting IS NOT NULL OR clock_timestamp() >= deadline THEN
            PERFORM pgsnowflake.snowflake_check_patience(rel, wanted, holders, clock_timestamp() >= deadline);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_with_locks(oid, text, text)
    IS 'internal: runs a query under locks that are taken without holding up other clients';

-- The rows of a query about rel. Whatever it locked or changed is given back.
CREATE FUNCTION pgsnowflake.snowflake_peek(rel oid, query text) RETURNS text[]
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text[];
BEGIN
    result := pgsnowflake.snowflake_with_locks(rel,
        format('SELECT member, ''ACCESS SHARE'' FROM pgsnowflake.snowflake_family(%s) AS member', rel), query);
    RAISE transaction_rollback;
EXCEPTION WHEN transaction_rollback THEN
    -- The name also catches the rest of its class.
    IF result IS NULL THEN
        RAISE;
    END IF;
    RETURN result;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_peek(oid, text) IS 'internal: runs a query and rolls it back';
-- What the helpers that change tables have in common, other than locking.
--
-- A helper's own SQL runs with a search_path of pg_catalog alone. But its DDL also runs the user's functions, as in a
-- CHECK constraint, and those may count on the caller's path. So a public helper has a bound body and no SET clause,
-- and passes that path on.

CREATE FUNCTION pgsnowflake.snowflake_callers_path() RETURNS text
    STABLE
BEGIN ATOMIC
    SELECT pg_catalog.string_agg(pg_catalog.format('%I'::text, schema), ', '::text ORDER BY place)
    FROM pg_catalog.unnest(ARRAY['pg_catalog'::name] OPERATOR(pg_catalog.||) pg_catalog.current_schemas(true)
        OPERATOR(pg_catalog.||) ARRAY['pg_temp'::name]) WITH ORDINALITY AS path (schema, place);
END;
COMMENT ON FUNCTION pgsnowflake.snowflake_callers_path() IS 'internal: the search_path, with pg_catalog first';

-- Runs statements and returns them. CREATE and ALTER VIEW bind names, so they keep the safe path.
CREATE FUNCTION pgsnowflake.snowflake_run(statements text[], path text) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET array_nulls = on AS $$
DECLARE
    statement text;
BEGIN
    FOREACH statement IN ARRAY statements LOOP
        IF statement !~ '^(CREATE|ALTER VIEW) ' THEN
            PERFORM set_config('search_path', path, true);
        END IF;
        EXECUTE statement;
        PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
        RETURN NEXT statement;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_run(text[], text) IS 'internal: runs a helper''s statements';

CREATE FUNCTION pgsnowflake.snowflake_as_owner(rel oid, statement text) RETURNS cstring
    STRICT LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_as_owner(oid, text)
    IS 'internal: runs a statement with no more rights than a table''s owner has; returns its first value';

-- An older snapshot would show the catalog and the rows as they were before the locks were granted.
CREATE FUNCTION pgsnowflake.snowflake_check_call(helper text, nulls integer, changes boolean) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF nulls > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = format('the arguments of %s cannot be null', helper);
    ELSIF changes AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING MESSAGE = format('%s cannot run above READ COMMITTED', helper),
            DETAIL = 'The transaction''s snapshot could miss what others have changed since it was taken.',
            HINT = 'Call it after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_check_call(text, integer, boolean)
    IS 'internal: refuses null arguments and a stale snapshot';

CREATE FUNCTION pgsnowflake.snowflake_check_owner(rel regclass) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = rel) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', rel);
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_check_owner(regclass) IS 'internal: refuses a caller who does not own a table';

-- The statements, between others that keep row-level security from hiding rows of these tables from their owner. The
-- tables must be locked exclusively, so that nobody else sees them so.
CREATE FUNCTION pgsnowflake.snowflake_unforced(tables oid[], statements text[]) RETURNS text[]
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;', oid::regclass) ORDER BY oid) || statements
        || array_agg(format('ALTER TABLE %s FORCE ROW LEVEL SECURITY;', oid::regclass) ORDER BY oid)
    FROM pg_class
    WHERE oid IN (SELECT unnest(tables)) AND relrowsecurity AND relforcerowsecurity AND pg_has_role(relowner, 'USAGE')
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_unforced(oid[], text[]) IS 'internal: lifts FORCE ROW LEVEL SECURITY for a while';

-- The statement that puts a trigger in its present state, or disables it.
CREATE FUNCTION pgsnowflake.snowflake_trigger_state(trigger pg_catalog.pg_trigger, disable boolean) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE ONLY %s %s TRIGGER %I;', trigger.tgrelid::regclass,
        CASE WHEN disable OR trigger.tgenabled = 'D' THEN 'DISABLE'
            WHEN trigger.tgenabled = 'R' THEN 'ENABLE REPLICA'
            WHEN trigger.tgenabled = 'A' THEN 'ENABLE ALWAYS'
            ELSE 'ENABLE' END, trigger.tgname)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_trigger_state(pg_catalog.pg_trigger, boolean)
    IS 'internal: enables or disables a trigger';
-- The periods of a calendar step that overlap [from, to), in the session's time zone. They are aligned to the
-- calendar, not to "from", so calls at different times agree: months count from January and weeks from Monday.
CREATE FUNCTION pgsnowflake.snowflake_periods("from" timestamptz, "to" timestamptz, step interval)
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
COMMENT ON FUNCTION pgsnowflake.snowflake_periods(timestamptz, timestamptz, interval)
    IS 'internal: part of snowflake_partition';
-- What snowflake_partition and snowflake_expire read about a partitioned table.

CREATE FUNCTION pgsnowflake.snowflake_partition_key(rel regclass) RETURNS pg_catalog.pg_attribute
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := (
        SELECT pg_attribute
        FROM pg_partitioned_table
            JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
            JOIN pg_type ON pg_type.oid = atttypid
        WHERE partrelid = rel AND partstrat = 'r' AND partnatts = 1 AND typoutput = 'int8out'::regproc);
BEGIN
    IF key.attnum IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not partitioned by range on one bigint column', rel),
            HINT = 'Create the table with PARTITION BY RANGE (id).';
    END IF;
    PERFORM pgsnowflake.snowflake_check_owner(rel);
    RETURN key;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_partition_key(regclass)
    IS 'internal: part of snowflake_partition and snowflake_expire';

-- The layout of the key's default, or else the one that is given. With neither, it is the default layout if that may
-- be assumed, and if the default does not hint at another.
CREATE FUNCTION pgsnowflake.snowflake_partition_layout(rel regclass, given snowflake_layout, assume boolean)
    RETURNS snowflake_layout STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := pgsnowflake.snowflake_partition_key(rel);
    own record;
BEGIN
    -- A row gets the default of the table that it is inserted into, which is usually the root.
    SELECT each.* INTO own
    FROM pg_partition_ancestors(rel) WITH ORDINALITY AS ancestor
        JOIN pg_attribute ON (attrelid, attname) = (relid, key.attname),
        pgsnowflake.snowflake_column_default(pg_attribute) AS each
    ORDER BY draws DESC, expression IS NULL, ordinality DESC LIMIT 1;
    IF own.layout::text <> given::text THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('layout %s contradicts the default of column %I of %s, which has layout %s',
                given, key.attname, rel, own.layout),
            HINT = 'Leave the layout out.';
    ELSIF coalesce(own.layout, given) IS NULL AND (NOT assume OR own.draws OR own.expression ~ 'snowflake_layout') THEN
        PERFORM pgsnowflake.snowflake_need_layout(key);
    END IF;
    RETURN coalesce(own.layout, given, 'default');
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_partition_layout(regclass, snowflake_layout, boolean)
    IS 'internal: part of snowflake_partition and snowflake_expire';

-- The partitions other than the default one. MINVALUE and MAXVALUE leave a range open.
CREATE FUNCTION pgsnowflake.snowflake_partition_ranges(rel oid) RETURNS TABLE (partition oid, ids int8range, leaving boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid, int8range(substring(bound FROM 'FROM [(]''?(-?[0-9]+)')::bigint,
        substring(bound FROM 'TO [(]''?(-?[0-9]+)')::bigint), inhdetachpending
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, pg_get_expr(relpartbound, 0) AS bound
    WHERE inhparent = rel AND bound <> 'DEFAULT'
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_partition_ranges(oid)
    IS 'internal: part of snowflake_partition and snowflake_expire';

CREATE FUNCTION pgsnowflake.snowflake_default_partition(rel oid) RETURNS oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(partdefid, 0) FROM pg_partitioned_table WHERE partrelid = rel
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_default_partition(oid)
    IS 'internal: part of snowflake_partition and snowflake_expire';

-- Whether a partition of rel holds a key between these bounds, which no other partition covers.
CREATE FUNCTION pgsnowflake.snowflake_holds_key(rel regclass, partition oid, at_least bigint, at_most bigint)
    RETURNS boolean STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    -- The parent's owner may have no right to the partition itself.
    SELECT pgsnowflake.snowflake_highest(CASE WHEN pgsnowflake.snowflake_can_query(rel) THEN rel::oid ELSE partition END,
        (pgsnowflake.snowflake_partition_key(rel)).attname, at_least, at_most) IS NOT NULL
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_holds_key(regclass, oid, bigint, bigint)
    IS 'internal: part of snowflake_partition and snowflake_expire';

-- The other tables, with their partitions, that foreign keys lead to from these, and those that they come from.
CREATE FUNCTION pgsnowflake.snowflake_foreign_ends(tables oid[]) RETURNS TABLE (relation oid, referenced boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT member, referenced
    FROM (
        SELECT confrelid, true FROM pg_constraint WHERE conrelid = ANY (tables) AND contype = 'f'
        UNION
        SELECT conrelid, false FROM pg_constraint WHERE confrelid = ANY (tables)
    ) AS found (other, referenced), pgsnowflake.snowflake_family(other) WITH ORDINALITY AS family (member, place)
    ORDER BY referenced, other, place
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_foreign_ends(oid[])
    IS 'internal: part of snowflake_partition and snowflake_expire';

CREATE FUNCTION pgsnowflake.snowflake_check_count(verb text, partitions bigint, hint text) RETURNS void
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF partitions > 1000 THEN
        RAISE program_limit_exceeded USING HINT = hint,
            MESSAGE = format('cannot %s %s partitions in one call: the limit is 1000', verb, partitions);
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_check_count(text, bigint, text)
    IS 'internal: part of snowflake_partition and snowflake_expire';

-- A name for a new table beside rel, which no relation or type has. It is rel's with a suffix of up to 24 bytes.
CREATE FUNCTION pgsnowflake.snowflake_free_name(rel regclass, suffix text) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent pg_class := (SELECT pg_class FROM pg_class WHERE oid = rel);
    prefix text := parent.relname;
    candidate text;
    tag text := '';
    tries integer := 1;
BEGIN
    -- The hash keeps apart names that are cut alike.
    IF octet_length(prefix) > 39 THEN
        WHILE octet_length(prefix) > 32 LOOP
            prefix := left(prefix, -1);
        END LOOP;
        prefix := prefix || '_' || left(encode(sha256(textsend(parent.relname)), 'hex'), 6);
    END IF;
    LOOP
        candidate := format('%s.%I', parent.relnamespace::regnamespace,
            prefix || left(suffix, 63 - octet_length(prefix || tag)) || tag);
        EXIT WHEN to_regclass(candidate) IS NULL AND to_regtype(candidate) IS NULL;
        tries := tries + 1;
        tag := '_' || tries;
    END LOOP;
    RETURN candidate;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_free_name(regclass, text) IS 'internal: part of snowflake_partition';
-- A partition cannot be attached while the default one holds rows of its range. Those are set aside in an unlogged
-- table, which no publication sees, and put back once the partition is attached. So a subscriber gets a delete and an
-- insert of each. The rows are not new to the application, so its triggers are off meanwhile.

CREATE FUNCTION pgsnowflake.snowflake_default_holds(rel regclass, ids int8multirange) RETURNS boolean
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM unnest(ids) AS range
        WHERE pgsnowflake.snowflake_holds_key(rel, pgsnowflake.snowflake_default_partition(rel), lower(range),
            upper(range) - 1))
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_default_holds(regclass, int8multirange) IS 'internal: part of snowflake_partition';

-- Why a delete from the source and an insert into rel would not leave things as they were, or null.
CREATE FUNCTION pgsnowflake.snowflake_move_obstacle(rel oid, source oid[]) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('a foreign key of %s has an ON DELETE action', conrelid::regclass)
    FROM pg_constraint WHERE confrelid = ANY (source) AND confdeltype IN ('c', 'n', 'd')
    UNION ALL
    SELECT format('%s would fire', pg_describe_object(tableoid, oid, 0))
    FROM pg_rewrite WHERE ev_class = rel AND ev_type IN ('3', '4') AND ev_enabled <> 'D'
    UNION ALL
    SELECT format('%s is a foreign table', oid::regclass) FROM pg_class WHERE oid = ANY (source) AND relkind = 'f'
    UNION ALL
    -- Otherwise a subscriber gets one half of the move, or copies the new partition's rows a second time.
    SELECT format('publication %I does not send both inserts and deletes with publish_via_partition_root', pubname)
    FROM pg_publication
    WHERE oid IN (SELECT publication FROM pgsnowflake.snowflake_publications(source)) AND NOT (pubinsert AND pubdelete
        AND pubviaroot AND oid IN (SELECT publication FROM pgsnowflake.snowflake_publications(ARRAY[rel])))
    LIMIT 1
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_move_obstacle(oid, oid[]) IS 'internal: part of snowflake_partition';

CREATE FUNCTION pgsnowflake.snowflake_refuse_move(rel regclass, obstacle text) RETURNS void
    STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('cannot move rows out of default partition %s: %s',
            pgsnowflake.snowflake_default_partition(rel)::regclass, obstacle),
        DETAIL = 'It holds rows that belong in a new partition.',
        HINT = 'Remove that obstacle for one transaction, or start the range after those rows.';
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_refuse_move(regclass, text) IS 'internal: part of snowflake_partition';

-- Runs half of the move, as rel's owner, and keeps the triggers and policies of these tables out of it.
CREATE FUNCTION pgsnowflake.snowflake_quietly(rel regclass, tables oid[], statement text, path text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    enabled pg_trigger[] := ARRAY(
        SELECT pg_trigger FROM pg_trigger
        WHERE tgrelid = ANY (tables) AND tgenabled <> 'D' AND (NOT tgisinternal OR tgconstraint = 0));
BEGIN
    -- A check that is still to come would keep the tables from being altered again.
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tables) AND tgdeferrable) THEN
        SET CONSTRAINTS ALL IMMEDIATE;
    END IF;
    PERFORM pgsnowflake.snowflake_run(pgsnowflake.snowflake_unforced(tables,
        ARRAY(SELECT pgsnowflake.snowflake_trigger_state(trigger, true) FROM unnest(enabled) AS trigger)
        || format('SELECT pgsnowflake.snowflake_as_owner(%L::oid, %L::text)', rel::oid, statement)
        || ARRAY(SELECT pgsnowflake.snowflake_trigger_state(trigger, false) FROM unnest(enabled) AS trigger)), path);
EXCEPTION WHEN integrity_constraint_violation OR object_not_in_prerequisite_state THEN
    -- Each name catches its whole class, and a lock that timed out must be tried again.
    IF SQLSTATE = '55P03' THEN
        RAISE;
    END IF;
    PERFORM pgsnowflake.snowflake_refuse_move(rel, SQLERRM);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_quietly(regclass, oid[], text, text) IS 'internal: part of snowflake_partition';

CREATE FUNCTION pgsnowflake.snowflake_stored_columns(rel oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_stored_columns(oid) IS 'internal: part of snowflake_partition';

-- The condition that a column's value is in these ranges.
CREATE FUNCTION pgsnowflake.snowflake_within(col name, ids int8multirange) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%I >= %L::bigint AND %1$I < %3$L::bigint', col, lower(range), upper(range)), ' OR ')
    FROM unnest(ids) AS range
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_within(name, int8multirange) IS 'internal: part of snowflake_partition';

-- Takes the rows with these IDs out of the default partition, and returns the table that now holds them.
CREATE FUNCTION pgsnowflake.snowflake_set_aside(key pg_catalog.pg_attribute, ids int8multirange, path text) RETURNS regclass
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent pg_class := (SELECT pg_class FROM pg_class WHERE oid = key.attrelid);
    family oid[] := ARRAY(SELECT pgsnowflake.snowflake_family(pgsnowflake.snowflake_default_partition(parent.oid)));
    aside text := pgsnowflake.snowflake_free_name(parent.oid, '_moving');
BEGIN
    PERFORM pgsnowflake.snowflake_refuse_move(parent.oid, pgsnowflake.snowflake_move_obstacle(parent.oid, family));
    PERFORM pgsnowflake.snowflake_run(ARRAY[
        format('CREATE %s TABLE %s (LIKE %s INCLUDING GENERATED)',
            CASE parent.relpersistence WHEN 't' THEN 'TEMP' ELSE 'UNLOGGED' END, aside, parent.oid::regclass),
        format('ALTER TABLE %s OWNER TO %s', aside, parent.relowner::regrole)], path);
    PERFORM pgsnowflake.snowflake_quietly(parent.oid, parent.oid || family,
        format('WITH moved AS (DELETE FROM %s WHERE %s RETURNING %s) INSERT INTO %s (%3$s) TABLE moved', parent.oid::regclass,
            pgsnowflake.snowflake_within(key.attname, ids), pgsnowflake.snowflake_stored_columns(parent.oid), aside), path);
    RETURN aside;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_set_aside(pg_catalog.pg_attribute, int8multirange, text)
    IS 'internal: part of snowflake_partition';

-- One statement for all of the new partitions, so that rows may refer to each other.
CREATE FUNCTION pgsnowflake.snowflake_put_back(rel regclass, aside regclass, partitions oid[], path text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_quietly(rel, rel::oid || partitions,
        format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %s', rel,
            pgsnowflake.snowflake_stored_columns(rel), aside), path);
    PERFORM pgsnowflake.snowflake_run(ARRAY[format('DROP TABLE %s', aside)], path);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_put_back(regclass, regclass, oid[], text)
    IS 'internal: part of snowflake_partition';
-- snowflake_partition. PARTITION OF would lock the parent against all clients, so a table is made apart and attached.

CREATE TYPE pgsnowflake.snowflake_calendar AS (rel regclass, starts timestamptz, ends timestamptz, step interval,
    layout snowflake_layout, path text);
COMMENT ON TYPE pgsnowflake.snowflake_calendar IS 'internal: the arguments of snowflake_partition';

-- Only what no partition covers is made, so a change of step or time zone leaves no hole and no overlap.
CREATE FUNCTION pgsnowflake.snowflake_gaps(plan pgsnowflake.snowflake_calendar) RETURNS TABLE (gap int8range, suffix text)
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    layout @extschema@.snowflake_layout := pgsnowflake.snowflake_partition_layout(plan.rel, plan.layout, true);
    covered int8multirange := (SELECT coalesce(range_agg(ids), '{}') FROM pgsnowflake.snowflake_partition_ranges(plan.rel));
    gaps bigint;
BEGIN
    RETURN QUERY
    SELECT missing, '_p' || CASE WHEN missing = ids THEN to_char(period.starts, name_format)
        ELSE to_char(@extschema@.snowflake_time(lower(missing), layout), 'YYYY_MM_DD_HH24MISS_MS') END
    FROM pgsnowflake.snowflake_periods(plan.starts, plan.ends, plan.step) AS period,
        int8range(@extschema@.snowflake_min(period.starts, layout), @extschema@.snowflake_min(period.ends, layout)) AS ids,
        unnest(multirange(ids) - covered) AS missing
    ORDER BY missing;
    GET DIAGNOSTICS gaps = ROW_COUNT;
    PERFORM pgsnowflake.snowflake_check_count('create', gaps, 'Use a longer step, or a shorter range in each transaction.');
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_gaps(pgsnowflake.snowflake_calendar) IS 'internal: part of snowflake_partition';

-- The parent's weak lock makes overlapping runs take turns. The strong one is needed where the default partition has,
-- or may be about to get, rows of the new ranges: a statement that had already chosen it would fail, or miss those rows.
CREATE FUNCTION pgsnowflake.snowflake_partition_locks(plan pgsnowflake.snowflake_calendar)
    RETURNS SETOF pgsnowflake.snowflake_lock LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ids int8multirange := (SELECT range_agg(gap) FROM pgsnowflake.snowflake_gaps(plan));
    fallback oid := pgsnowflake.snowflake_default_partition(plan.rel);
    layout @extschema@.snowflake_layout := pgsnowflake.snowflake_partition_layout(plan.rel, plan.layout, true);
BEGIN
    IF ids IS NULL THEN
        RETURN;
    END IF;
    RETURN NEXT ROW(plan.rel::oid, CASE WHEN fallback IS NOT NULL
        AND (lower(ids) <= @extschema@.snowflake_max(clock_timestamp() + '1 minute', layout)
            OR pgsnowflake.snowflake_default_holds(plan.rel, ids))
        THEN 'ACCESS EXCLUSIVE' ELSE 'SHARE UPDATE EXCLUSIVE' END);
    RETURN QUERY SELECT member, 'ACCESS EXCLUSIVE' FROM pgsnowflake.snowflake_family(fallback) AS member;
    RETURN QUERY
    SELECT relation, 'SHARE ROW EXCLUSIVE' FROM pgsnowflake.snowflake_foreign_ends(ARRAY[plan.rel::oid]);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_partition_locks(pgsnowflake.snowflake_calendar)
    IS 'internal: part of snowflake_partition';

-- ATTACH adds the indexes, triggers, foreign keys and identity. The replica identity is more than PARTITION OF gives.
CREATE FUNCTION pgsnowflake.snowflake_attach(parent pg_catalog.pg_class, suffix text, ids int8range, path text)
    RETURNS regclass LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    child text := pgsnowflake.snowflake_free_name(parent.oid, suffix);
    identity text;
BEGIN
    PERFORM pgsnowflake.snowflake_run(array_remove(ARRAY[
        format('CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED INCLUDING STORAGE'
            ' INCLUDING COMPRESSION)%s%s', child, parent.oid::regclass,
            (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = parent.relam),
            (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = parent.reltablespace)),
        CASE WHEN parent.relowner <> quote_ident(current_user)::regrole
            THEN format('ALTER TABLE %s OWNER TO %s', child, parent.relowner::regrole) END,
        format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%s) TO (%s)',
            parent.oid::regclass, child, lower(ids), upper(ids))], NULL), path);

    identity := CASE parent.relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'i' THEN (
        SELECT format('USING INDEX %I', relname)
        FROM pg_index AS own
            JOIN pg_class ON oid = own.indexrelid
            JOIN pg_inherits ON inhrelid = own.indexrelid
            JOIN pg_index AS parents ON parents.indexrelid = inhparent
        WHERE own.indrelid = child::regclass AND parents.indisreplident) END;
    IF identity IS NOT NULL THEN
        PERFORM pgsnowflake.snowflake_run(ARRAY[format('ALTER TABLE %s REPLICA IDENTITY %s', child, identity)], path);
    END IF;
    RETURN child;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_attach(pg_catalog.pg_class, text, int8range, text)
    IS 'internal: part of snowflake_partition';

CREATE FUNCTION pgsnowflake.snowflake_partition_locked(plan pgsnowflake.snowflake_calendar) RETURNS SETOF oid
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent pg_class := (SELECT pg_class FROM pg_class WHERE oid = plan.rel);
    key pg_attribute := pgsnowflake.snowflake_partition_key(plan.rel);
    fallback regclass := pgsnowflake.snowflake_default_partition(plan.rel);
    gaps int8range[];
    suffixes text[];
    ids int8multirange;
    aside regclass;
    proof boolean;
    made oid[];
BEGIN
    SELECT array_agg(gap), array_agg(suffix), range_agg(gap) INTO gaps, suffixes, ids FROM pgsnowflake.snowflake_gaps(plan);
    IF gaps IS NULL THEN
        RETURN;
    ELSIF pgsnowflake.snowflake_default_holds(plan.rel, ids) THEN
        aside := pgsnowflake.snowflake_set_aside(key, ids, plan.path);
    END IF;

    -- Each ATTACH would scan the default partition, unless a constraint proves that it need not. One scan makes a proof
    -- for all of them. A constraint of the user's may already be one.
    proof := cardinality(gaps) > 1 AND (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = fallback)
        AND NOT EXISTS (
            SELECT FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND conkey = ARRAY[attnum]
            WHERE conrelid = fallback AND contype = 'c' AND conislocal AND attname = key.attname);
    PERFORM pgsnowflake.snowflake_run(ARRAY[format('ALTER TABLE %s ADD CONSTRAINT pg_snowflake_proof CHECK (NOT (%s))',
        fallback, pgsnowflake.snowflake_within(key.attname, ids))], plan.path) WHERE proof;
    FOR place IN 1..cardinality(gaps) LOOP
        made := made || pgsnowflake.snowflake_attach(parent, suffixes[place], gaps[place], plan.path)::oid;
    END LOOP;
    PERFORM pgsnowflake.snowflake_run(ARRAY[format('ALTER TABLE %s DROP CONSTRAINT pg_snowflake_proof', fallback)],
        plan.path) WHERE proof;

    IF aside IS NOT NULL THEN
        PERFORM pgsnowflake.snowflake_put_back(plan.rel, aside, made, plan.path);
    END IF;
    RETURN QUERY SELECT unnest(made);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_partition_locked(pgsnowflake.snowflake_calendar)
    IS 'internal: part of snowflake_partition';

-- The plan goes through text, where only the ISO style gives every time back exactly.
CREATE FUNCTION pgsnowflake.snowflake_partition_with(plan pgsnowflake.snowflake_calendar) RETURNS SETOF regclass
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET jit = off AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_partition',
        num_nulls(plan.rel, plan.starts, plan.ends, plan.step), true);
    IF EXISTS (SELECT FROM pgsnowflake.snowflake_gaps(plan)) THEN
        RETURN QUERY SELECT unnest(pgsnowflake.snowflake_with_locks(plan.rel,
            format('SELECT * FROM pgsnowflake.snowflake_partition_locks(%L)', plan),
            format('SELECT pgsnowflake.snowflake_partition_locked(%L)', plan)))::oid::regclass;
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_partition_with(pgsnowflake.snowflake_calendar)
    IS 'internal: the body of snowflake_partition';

CREATE FUNCTION snowflake_partition(rel regclass, "from" timestamptz, "to" timestamptz, step interval,
        layout snowflake_layout DEFAULT NULL)
    RETURNS SETOF regclass
BEGIN ATOMIC
    SELECT pgsnowflake.snowflake_partition_with(
        ROW(rel, "from", "to", step, layout, pgsnowflake.snowflake_callers_path())::pgsnowflake.snowflake_calendar);
END;
COMMENT ON FUNCTION snowflake_partition(regclass, timestamptz, timestamptz, interval, snowflake_layout)
    IS 'creates the missing range partitions of an ID column, by calendar step';
-- snowflake_expire.

CREATE TYPE pgsnowflake.snowflake_expiry AS (rel regclass, before timestamptz, keep_table boolean, layout snowflake_layout,
    path text);
COMMENT ON TYPE pgsnowflake.snowflake_expiry IS 'internal: the arguments of snowflake_expire';

-- The partitions whose every possible ID is from before the time, oldest first. One that holds a small key is undated:
-- that row may have been written just before the key was adopted.
CREATE FUNCTION pgsnowflake.snowflake_old_partitions(expiry pgsnowflake.snowflake_expiry)
    RETURNS TABLE (partition oid, undated boolean) LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH bound AS MATERIALIZED (
        SELECT pgsnowflake.snowflake_last_id(expiry.before, false, layout) AS last_old,
            pgsnowflake.snowflake_last_small_key(layout) AS last_small
        FROM pgsnowflake.snowflake_partition_layout(expiry.rel, expiry.layout, false) AS layout
    )
    SELECT partition, CASE WHEN lower(ids) > last_small THEN false
        ELSE pgsnowflake.snowflake_holds_key(expiry.rel, partition, coalesce(lower(ids), '-9223372036854775808'),
            least(upper(ids) - 1, last_small)) END
    FROM bound, pgsnowflake.snowflake_partition_ranges(expiry.rel)
    WHERE upper(ids) - 1::numeric <= last_old AND NOT leaving ORDER BY ids
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_old_partitions(pgsnowflake.snowflake_expiry)
    IS 'internal: part of snowflake_expire';

-- A partition is detached before it is dropped only if a foreign key leads to the table: DETACH then makes sure that no
-- row refers to it. Detaching gives a partition triggers of its own on the tables that it references, which a drop must
-- then lock exclusively. So the plain drop needs least.
CREATE FUNCTION pgsnowflake.snowflake_must_detach(expiry pgsnowflake.snowflake_expiry) RETURNS boolean
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT expiry.keep_table OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = expiry.rel)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_must_detach(pgsnowflake.snowflake_expiry) IS 'internal: part of snowflake_expire';

CREATE FUNCTION pgsnowflake.snowflake_expire_locks(expiry pgsnowflake.snowflake_expiry)
    RETURNS SETOF pgsnowflake.snowflake_lock LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old oid[] := ARRAY(SELECT partition FROM pgsnowflake.snowflake_old_partitions(expiry) WHERE NOT undated);
BEGIN
    IF old = '{}' THEN
        RETURN;
    END IF;
    PERFORM pgsnowflake.snowflake_check_count('expire', cardinality(old), 'Expire up to an earlier time first.');
    RETURN QUERY
    SELECT expiry.rel::oid, 'ACCESS EXCLUSIVE'
    UNION ALL
    SELECT pgsnowflake.snowflake_family(partition), 'ACCESS EXCLUSIVE' FROM unnest(old) AS partition
    UNION ALL
    SELECT rest, 'ACCESS EXCLUSIVE' FROM pgsnowflake.snowflake_default_partition(expiry.rel) AS rest WHERE rest IS NOT NULL
    UNION ALL
    SELECT relation, CASE WHEN referenced AND expiry.keep_table THEN 'SHARE ROW EXCLUSIVE' ELSE 'ACCESS EXCLUSIVE' END
    FROM pgsnowflake.snowflake_foreign_ends(ARRAY[expiry.rel::oid]) WHERE pgsnowflake.snowflake_must_detach(expiry)
    UNION ALL
    -- Only those in use, since a drop that meets another is quick to try again.
    SELECT toast, 'SHARE UPDATE EXCLUSIVE' FROM pgsnowflake.snowflake_toast_tables(old) AS toast
    WHERE NOT expiry.keep_table AND toast IN (SELECT relation FROM pg_locks WHERE pid <> pg_backend_pid());
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_expire_locks(pgsnowflake.snowflake_expiry)
    IS 'internal: part of snowflake_expire';

-- DETACH looks for rows that refer to the partition with a query that policies apply to. With row_security off, it fails
-- where it would miss rows of another role's table.
CREATE FUNCTION pgsnowflake.snowflake_expire_locked(expiry pgsnowflake.snowflake_expiry) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    old regclass[];
    kept regclass[];
BEGIN
    SELECT array_agg(partition) FILTER (WHERE NOT undated), array_agg(partition) FILTER (WHERE undated) INTO old, kept
    FROM pgsnowflake.snowflake_old_partitions(expiry);
    RETURN QUERY SELECT unnest(old)::text;
    IF old <> '{}' AND pgsnowflake.snowflake_must_detach(expiry) THEN
        PERFORM pgsnowflake.snowflake_run(pgsnowflake.snowflake_unforced(
            old::oid[] || ARRAY(SELECT conrelid FROM pg_constraint WHERE confrelid = expiry.rel),
            ARRAY(SELECT format('ALTER TABLE %s DETACH PARTITION %s', expiry.rel, unnest(old)))), expiry.path);
    END IF;
    PERFORM pgsnowflake.snowflake_run(ARRAY(
        SELECT format('DROP %sTABLE %s', CASE relkind WHEN 'f' THEN 'FOREIGN ' END, oid::regclass)
        FROM pg_class WHERE oid = ANY (old) AND NOT expiry.keep_table), expiry.path);
    IF kept IS NOT NULL THEN
        RAISE WARNING USING MESSAGE = format('%s%s is kept, since it holds keys that are too small to tell their age',
                kept[1], ', with ' || nullif(cardinality(kept) - 1, 0) || ' more,'),
            HINT = 'They lie in the layout''s first day, as keys from before snowflake_adopt do. Drop it by hand.';
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_expire_locked(pgsnowflake.snowflake_expiry)
    IS 'internal: part of snowflake_expire';

CREATE FUNCTION pgsnowflake.snowflake_expire_with(expiry pgsnowflake.snowflake_expiry) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET jit = off AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_expire', num_nulls(expiry.rel, expiry.before, expiry.keep_table),
        true);
    PERFORM pgsnowflake.snowflake_partition_layout(expiry.rel, expiry.layout, false);
    RETURN QUERY SELECT unnest(pgsnowflake.snowflake_with_locks(expiry.rel,
        format('SELECT * FROM pgsnowflake.snowflake_expire_locks(%L)', expiry),
        format('SELECT pgsnowflake.snowflake_expire_locked(%L)', expiry)));
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_expire_with(pgsnowflake.snowflake_expiry)
    IS 'internal: the body of snowflake_expire';

CREATE FUNCTION snowflake_expire(rel regclass, before timestamptz, keep_table boolean DEFAULT false,
        layout snowflake_layout DEFAULT NULL)
    RETURNS SETOF text
BEGIN ATOMIC
    SELECT pgsnowflake.snowflake_expire_with(
        ROW(rel, before, keep_table, layout, pgsnowflake.snowflake_callers_path())::pgsnowflake.snowflake_expiry);
END;
COMMENT ON FUNCTION snowflake_expire(regclass, timestamptz, boolean, snowflake_layout)
    IS 'drops or detaches the partitions that lie wholly before a time; returns their names';
-- What a change of a key's type reaches. These follow pg_depend's indexes, so they cost what the key has to do with,
-- not what the database holds.

-- Columns that are to become bigint, as parallel arrays, and the objects that must be dropped first and made anew.
-- Views include materialized ones, each after those that it uses.
CREATE TYPE pgsnowflake.snowflake_retype AS (tables oid[], columns smallint[], views oid[], policies oid[], triggers oid[]);
COMMENT ON TYPE pgsnowflake.snowflake_retype IS 'internal: what a change of a key''s type reaches';

-- The columns that hold the key's values: the key, the columns that reference it, transitively, and the same columns
-- throughout each partition or inheritance tree.
CREATE FUNCTION pgsnowflake.snowflake_key_holders(rel oid, col smallint) RETURNS SETOF pg_catalog.pg_attribute
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    WITH RECURSIVE reached (relation, place, name) AS (
        SELECT attrelid, attnum, attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, col)
        UNION
        SELECT next.* FROM reached, LATERAL (
            SELECT attrelid, attnum, attname
            FROM pg_depend
                JOIN pg_constraint ON (pg_constraint.tableoid, pg_constraint.oid) = (classid, objid)
                JOIN pg_attribute ON (attrelid, attnum) = (conrelid, conkey[array_position(confkey, place)])
            WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, relation, place) AND confrelid = relation
            UNION ALL
            SELECT attrelid, attnum, attname FROM pg_attribute
            WHERE attname = name AND attrelid = ANY (
                ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relation)
                || ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = relation))
        ) AS next
    )
    SELECT pg_attribute.* FROM reached JOIN pg_attribute ON (attrelid, attnum) = (relation, place)
    ORDER BY attrelid <> rel, attrelid, attnum
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_key_holders(oid, smallint) IS 'internal: the columns that hold a key''s values';

-- The rows of pg_depend for all that uses one of the columns, one of the views, or such a view's row type.
CREATE FUNCTION pgsnowflake.snowflake_dependents(tables oid[], columns smallint[], views oid[])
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
COMMENT ON FUNCTION pgsnowflake.snowflake_dependents(oid[], smallint[], oid[])
    IS 'internal: what uses some columns or views';

CREATE FUNCTION pgsnowflake.snowflake_reach(tables oid[], columns smallint[]) RETURNS pgsnowflake.snowflake_retype
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    retype pgsnowflake.snowflake_retype := ROW(coalesce(tables, '{}'), coalesce(columns, '{}'), '{}', '{}', '{}');
    users oid[] := '{}';
BEGIN
    -- A view that is met again moves to the end. The limit is for a cycle, which CREATE OR REPLACE VIEW can make.
    FOR depth IN 1..1000 LOOP
        users := ARRAY(
            SELECT DISTINCT ev_class
            FROM pgsnowflake.snowflake_dependents(tables, columns, users)
                JOIN pg_rewrite ON (pg_rewrite.tableoid, oid) = (classid, objid)
            WHERE rulename = '_RETURN' AND ev_class <> refobjid ORDER BY 1);
        EXIT WHEN users = '{}';
        tables := NULL;
        columns := NULL;
        retype.views := ARRAY(SELECT view FROM unnest(retype.views) AS view WHERE view <> ALL (users)) || users;
    END LOOP;

    SELECT coalesce(array_agg(DISTINCT objid) FILTER (WHERE classid = 'pg_policy'::regclass), '{}'),
        coalesce(array_agg(DISTINCT objid) FILTER (WHERE classid = 'pg_trigger'::regclass), '{}')
    INTO retype.policies, retype.triggers
    FROM pgsnowflake.snowflake_dependents(retype.tables, retype.columns, retype.views);
    RETURN retype;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_reach(oid[], smallint[])
    IS 'internal: what must be made anew if these columns change their type';

-- The tables at both ends of the foreign keys that are checked again, and the columns' own.
CREATE FUNCTION pgsnowflake.snowflake_linked_tables(retype pgsnowflake.snowflake_retype) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(retype.tables)
    UNION
    SELECT unnest(ARRAY[conrelid, confrelid])
    FROM pgsnowflake.snowflake_dependents(retype.tables, retype.columns, NULL)
        JOIN pg_constraint ON (pg_constraint.tableoid, oid) = (classid, objid)
    WHERE contype = 'f'
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_linked_tables(pgsnowflake.snowflake_retype)
    IS 'internal: the tables whose rows a change of type reads';

-- What each populated materialized view among these reads, directly or through plain views.
CREATE FUNCTION pgsnowflake.snowflake_sources(views oid[]) RETURNS TABLE (view oid, source oid, direct boolean)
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
COMMENT ON FUNCTION pgsnowflake.snowflake_sources(oid[]) IS 'internal: what a refresh of materialized views reads';

-- All that a change of rel's key locks, in the order that clients are likeliest to: the outermost view first, then the
-- other tables from the newest, then rel. A partition follows its parent. Last come TOAST tables, and what a
-- refresh reads.
CREATE FUNCTION pgsnowflake.snowflake_retype_locks(rel oid, retype pgsnowflake.snowflake_retype)
    RETURNS SETOF pgsnowflake.snowflake_lock STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT relation, CASE kind WHEN 4 THEN 'SHARE UPDATE EXCLUSIVE' WHEN 5 THEN 'ACCESS SHARE' ELSE 'ACCESS EXCLUSIVE' END
    FROM (
        SELECT view, 1, -place, 0 FROM unnest(retype.views) WITH ORDINALITY AS listed (view, place)
        UNION ALL
        SELECT relation, CASE root WHEN rel THEN 3 ELSE 2 END, -root::bigint, (relation <> root)::integer
        FROM (
            SELECT pgsnowflake.snowflake_linked_tables(retype)
            UNION SELECT pgsnowflake.snowflake_family(rel)
            UNION SELECT polrelid FROM pg_policy WHERE oid = ANY (retype.policies)
            UNION SELECT tgrelid FROM pg_trigger WHERE oid = ANY (retype.triggers)
            EXCEPT SELECT unnest(retype.views)
        ) AS tables (relation), coalesce(pg_partition_root(relation), relation) AS root
        UNION ALL
        SELECT pgsnowflake.snowflake_toast_tables(retype.tables || retype.views), 4, 0, 0
        UNION
        SELECT source, 5, 0, 0 FROM pgsnowflake.snowflake_sources(retype.views)
    ) AS needed (relation, kind, place, generation)
    ORDER BY kind, place, generation, relation
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_retype_locks(oid, pgsnowflake.snowflake_retype)
    IS 'internal: the locks of a change of type';
-- The statements that make an object as it is now. The search_path makes every name in them qualified.

-- Null for none.
CREATE FUNCTION pgsnowflake.snowflake_options(options text[], prefix text DEFAULT '') RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') FROM pg_options_to_table(options)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_options(text[], text) IS 'internal: options as WITH and SET spell them';

-- The comments on an object and its columns.
CREATE FUNCTION pgsnowflake.snowflake_comments(class oid, object oid) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('COMMENT ON %s %s IS %L;', CASE WHEN objsubid > 0 THEN 'COLUMN'
            WHEN type = 'table constraint' THEN 'CONSTRAINT'
            WHEN type = 'statistics object' THEN 'STATISTICS'
            ELSE upper(type COLLATE "C") END, identity, description)
    FROM pg_description, pg_identify_object(classoid, objoid, objsubid)
    WHERE (classoid, objoid) = (class, object) ORDER BY objsubid;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_comments(oid, oid) IS 'internal: an object''s comments, as statements';

-- IS DISTINCT FROM, NULLIF, CASE and USING have no way to name an operator's schema. So a statement that makes an object
-- anew gets the schemas of the object's operators as its path. Without them, citext would be compared as text.
CREATE FUNCTION pgsnowflake.snowflake_with_operators(class oid, object oid, statement text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF class = 'pg_class'::regclass AND EXISTS (SELECT FROM pg_rewrite WHERE ev_class = object) THEN
        SELECT tableoid, oid INTO class, object FROM pg_rewrite WHERE ev_class = object AND rulename = '_RETURN';
    END IF;
    RETURN coalesce((
        SELECT format('DO %L;', format('BEGIN SET LOCAL search_path = pg_catalog, %s, pg_temp; %s END',
            string_agg(DISTINCT oprnamespace::regnamespace::text, ', '), statement))
        FROM pg_depend JOIN pg_operator ON (pg_operator.tableoid, oid) = (refclassid, refobjid)
        WHERE (classid, objid) = (class, object) HAVING count(*) > 0), statement);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_with_operators(oid, oid, text) IS 'internal: a statement with the path it needs';

-- The CREATE statement of a view, materialized view, policy or trigger.
CREATE FUNCTION pgsnowflake.snowflake_definition(class oid, object oid) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
    SET DateStyle = 'ISO' SET extra_float_digits = 3 AS $$
DECLARE
    statement text;
BEGIN
    IF class = 'pg_trigger'::regclass THEN
        statement := pg_get_triggerdef(object) || ';';
    ELSIF class = 'pg_policy'::regclass THEN
        statement := format('CREATE POLICY %I ON %s%s FOR %s TO %s%s%s;', polname, polrelid::regclass,
            CASE WHEN NOT polpermissive THEN ' AS RESTRICTIVE' END,
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE'
                ELSE 'ALL' END,
            (SELECT string_agg(pgsnowflake.snowflake_role(role), ', ') FROM unnest(polroles) AS role),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')',
            ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
        FROM pg_policy WHERE oid = object;
    ELSE
        statement := format('CREATE %sVIEW %s%s%s%s AS%s%s;', CASE WHEN relkind = 'm' THEN 'MATERIALIZED ' END,
            oid::regclass, (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam),
            ' WITH (' || nullif(concat_ws(', ', pgsnowflake.snowflake_options(reloptions),
                (SELECT pgsnowflake.snowflake_options(toast.reloptions, 'toast.')
                 FROM pg_class AS toast WHERE toast.oid = view.reltoastrelid)), '') || ')',
            (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = reltablespace),
            rtrim(pg_get_viewdef(oid), ';'), CASE WHEN relkind = 'm' THEN ' WITH NO DATA' END)
        FROM pg_class AS view WHERE oid = object;
    END IF;
    RETURN pgsnowflake.snowflake_with_operators(class, object, statement);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_definition(oid, oid) IS 'internal: an object''s CREATE statement';

-- What CREATE INDEX does not say, and what ALTER COLUMN TYPE forgets of an index that it builds anew.
CREATE FUNCTION pgsnowflake.snowflake_index_details(index regclass) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT statement
    FROM pg_index JOIN pg_class ON oid = indexrelid, unnest(ARRAY[
        (SELECT format('ALTER INDEX %s SET TABLESPACE %I;', index, spcname) FROM pg_tablespace WHERE oid = reltablespace),
        CASE WHEN relispartition AND relkind = 'i' AND reloptions IS NOT NULL
            THEN format('ALTER INDEX %s SET (%s);', index, pgsnowflake.snowflake_options(reloptions)) END,
        CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I;', indrelid::regclass, relname) END,
        CASE WHEN indisreplident
            THEN format('ALTER TABLE ONLY %s REPLICA IDENTITY USING INDEX %I;', indrelid::regclass, relname) END
    ] || ARRAY(
        SELECT format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS %s;', index, attnum, attstattarget)
        FROM pg_attribute WHERE attrelid = index AND attstattarget >= 0 ORDER BY attnum
    ) || ARRAY(
        SELECT pgsnowflake.snowflake_comments(pg_class.tableoid, index)
        UNION ALL
        SELECT pgsnowflake.snowflake_comments(tableoid, oid)
        FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, index) AND contype <> 'f'
    )) AS statement
    WHERE indexrelid = index AND statement IS NOT NULL;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_index_details(regclass) IS 'internal: an index''s details, as statements';

-- Likewise for a statistics object.
CREATE FUNCTION pgsnowflake.snowflake_statistics_details(object oid) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER STATISTICS %s.%I %s;', stxnamespace::regnamespace, stxname, action)
    FROM pg_statistic_ext,
        unnest(ARRAY['SET STATISTICS ' || nullif(stxstattarget, -1), 'OWNER TO ' || stxowner::regrole]) AS action
    WHERE oid = object AND action IS NOT NULL
    UNION ALL
    SELECT pgsnowflake.snowflake_comments('pg_statistic_ext'::regclass, object)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_statistics_details(oid)
    IS 'internal: a statistics object''s details, as statements';

-- A view or an empty materialized view, with all that is dropped with it but its triggers.
CREATE FUNCTION pgsnowflake.snowflake_view_statements(view regclass) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
    SET DateStyle = 'ISO' SET extra_float_digits = 3 AS $$
BEGIN
    RETURN NEXT pgsnowflake.snowflake_definition('pg_class'::regclass, view);
    -- At once, since an index's functions run as the owner.
    RETURN NEXT format('ALTER TABLE %s OWNER TO %s;', view, relowner::regrole) FROM pg_class WHERE oid = view;
    RETURN QUERY
    SELECT pgsnowflake.snowflake_with_operators(pg_attrdef.tableoid, oid,
        format('ALTER VIEW %s ALTER COLUMN %I SET DEFAULT %s;', view, attname, pg_get_expr(adbin, view)))
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    WHERE adrelid = view ORDER BY attnum;
    RETURN QUERY
    SELECT format('ALTER MATERIALIZED VIEW %s ALTER COLUMN %I SET %s;', view, attname, setting)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        -- Some servers keep an option of their own there too.
        (SELECT '(' || string_agg(option, ', ') || ')' FROM unnest(attoptions) AS option WHERE option ~ '^n_distinct'),
        'STORAGE ' || CASE nullif(attstorage, typstorage)
            WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END
    ]) AS setting
    WHERE attrelid = view AND attnum > 0 AND setting IS NOT NULL ORDER BY attnum, setting;
    RETURN QUERY
    SELECT unnest(pgsnowflake.snowflake_with_operators('pg_class'::regclass, indexrelid, pg_get_indexdef(indexrelid) || ';')
        || ARRAY(SELECT pgsnowflake.snowflake_index_details(indexrelid)))
    FROM pg_index WHERE indrelid = view ORDER BY indexrelid;
    RETURN QUERY
    SELECT unnest((pg_get_statisticsobjdef(oid) || ';') || ARRAY(SELECT pgsnowflake.snowflake_statistics_details(oid)))
    FROM pg_statistic_ext WHERE stxrelid = view ORDER BY oid;
    RETURN QUERY SELECT pgsnowflake.snowflake_comments('pg_class'::regclass, view);
    RETURN QUERY SELECT pgsnowflake.snowflake_privilege_statements(pg_class) FROM pg_class WHERE oid = view;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_view_statements(regclass) IS 'internal: a view, as statements';
-- A view that is made anew gets exactly the grants that it had.

CREATE FUNCTION pgsnowflake.snowflake_role(role oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN role = 0 THEN 'PUBLIC' ELSE role::regrole::text END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_role(oid) IS 'internal: a role as GRANT spells it';

-- Leaves these objects to their owners alone.
CREATE FUNCTION pgsnowflake.snowflake_revoke_others(relations regclass[], routines regprocedure[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT DISTINCT format('REVOKE ALL ON %s %s FROM %s', kind, name, pgsnowflake.snowflake_role(grantee))
        FROM (
            SELECT 'TABLE', oid::regclass::text, relowner, relacl FROM pg_class WHERE oid = ANY (relations)
            UNION ALL
            SELECT 'ROUTINE', oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
            FROM pg_proc WHERE oid = ANY (routines)
        ) AS object (kind, name, owner, privileges), aclexplode(privileges)
        WHERE grantee <> owner
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_revoke_others(regclass[], regprocedure[])
    IS 'internal: revokes every grant to a role other than the owner';

-- Whether this connection can act as a role, to give again a grant that the role gave.
CREATE FUNCTION pgsnowflake.snowflake_can_become(role oid) RETURNS boolean
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('SET LOCAL ROLE %s', role::regrole);
    RAISE transaction_rollback;
EXCEPTION WHEN transaction_rollback OR insufficient_privilege THEN
    RETURN SQLSTATE <> '42501';
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_can_become(oid) IS 'internal: whether SET ROLE would work';

-- A view's grants, in their present order. A grant whose grantor the caller cannot become is the owner's.
CREATE FUNCTION pgsnowflake.snowflake_privilege_statements(view pg_catalog.pg_class) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Default privileges or an event trigger may have given the new view grants that the old one did not have.
    RETURN NEXT format('SELECT pgsnowflake.snowflake_revoke_others(%L, NULL);', ARRAY[view.oid::regclass]);
    RETURN NEXT format('REVOKE ALL ON %s FROM %s;', view.oid::regclass, view.relowner::regrole);
    RETURN QUERY
    SELECT CASE WHEN grantor <> view.relowner AND pgsnowflake.snowflake_can_become(grantor)
        THEN format('SET LOCAL ROLE %s; %s SET LOCAL ROLE %I;', grantor::regrole, statement, current_setting('role'))
        ELSE statement END
    FROM (
        SELECT grantor, attnum, min(ordinality) AS place, format('GRANT %s ON %s TO %s%s;',
            string_agg(privilege_type || columns, ', ' ORDER BY privilege_type), view.oid::regclass,
            pgsnowflake.snowflake_role(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) AS statement
        FROM (
            SELECT 0, '', coalesce(view.relacl, acldefault('r', view.relowner))
            UNION ALL
            SELECT attnum, format(' (%I)', attname), attacl FROM pg_attribute WHERE attrelid = view.oid
        ) AS granted (attnum, columns, acl), aclexplode(acl) WITH ORDINALITY
        GROUP BY attnum, grantor, grantee, is_grantable
    ) AS grants ORDER BY attnum, place;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_privilege_statements(pg_catalog.pg_class)
    IS 'internal: a view''s grants, as statements';

-- GRANT and REVOKE do not wait for a view's lock. Writing the catalog rows that they would write makes them wait, so
-- that what is read next still holds when the view is dropped. None of these statements changes a privilege.
CREATE FUNCTION pgsnowflake.snowflake_pin_grants(views oid[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('REVOKE GRANT OPTION FOR ALL ON %s FROM PUBLIC;', oid::regclass) || coalesce((
            SELECT format('GRANT REFERENCES (%1$s) ON %2$s TO %3$s; REVOKE REFERENCES (%1$s) ON %2$s FROM %3$s',
                string_agg(quote_ident(attname), ', '), pg_class.oid::regclass, relowner::regrole)
            FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND attacl IS NULL HAVING count(*) > 0), '')
        FROM pg_class WHERE oid = ANY (views)
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_pin_grants(oid[]) IS 'internal: keeps the grants of views from changing';
-- PostgreSQL cannot change the type of a column that a view, a policy or a trigger uses. So those are made anew.

-- ALTER COLUMN TYPE gives the indexes of partitions default names. Each element of names is a root index, a partition
-- and the name that its part of that index should have.
CREATE FUNCTION pgsnowflake.snowflake_name_indexes(names text[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    indexes oid[];
    wanted text[];
BEGIN
    SELECT array_agg(indexrelid), array_agg(names[place][3]) INTO indexes, wanted
    FROM generate_subscripts(names, 1) AS place
        JOIN pg_index ON indrelid = names[place][2]::regclass AND pg_partition_root(indexrelid) = names[place][1]::regclass
        JOIN pg_class ON oid = indexrelid AND relname <> names[place][3];
    -- Two may have to swap their names.
    FOR round IN 1..2 LOOP
        FOR place IN 1..coalesce(cardinality(indexes), 0) LOOP
            EXECUTE format('ALTER INDEX %s RENAME TO %I', indexes[place]::regclass,
                CASE round WHEN 1 THEN 'pg_snowflake_' || indexes[place] ELSE wanted[place] END);
        END LOOP;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_name_indexes(text[]) IS 'internal: gives indexes of partitions their names back';

-- The statements that give back what ALTER COLUMN TYPE forgets of the indexes and statistics objects that it rebuilds.
CREATE FUNCTION pgsnowflake.snowflake_repair_statements(retype pgsnowflake.snowflake_retype) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    indexes oid[];
    statistics oid[];
BEGIN
    SELECT array_agg(DISTINCT coalesce(conindid, objid)) FILTER (WHERE classid = 'pg_class'::regclass OR conindid <> 0),
        array_agg(DISTINCT objid) FILTER (WHERE classid = 'pg_statistic_ext'::regclass)
    INTO indexes, statistics
    FROM pgsnowflake.snowflake_dependents(retype.tables, retype.columns, NULL)
        LEFT JOIN pg_constraint ON (pg_constraint.tableoid, oid) = (classid, objid) AND contype <> 'f';

    RETURN QUERY
    SELECT format('SELECT pgsnowflake.snowflake_name_indexes(%L);',
        array_agg(ARRAY[pg_partition_root(oid)::text, indrelid::regclass::text, relname::text] ORDER BY oid))
    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indexrelid = ANY (indexes) AND relispartition
    HAVING count(*) > 0;
    RETURN QUERY SELECT pgsnowflake.snowflake_index_details(index) FROM unnest(indexes) AS index;
    RETURN QUERY SELECT pgsnowflake.snowflake_statistics_details(object) FROM unnest(statistics) AS object;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_repair_statements(pgsnowflake.snowflake_retype)
    IS 'internal: part of a change of type';

-- PL/pgSQL keeps the type of NEW.id, or of any record's field, for as long as the connection lasts, and fails once that
-- has changed. These are the triggers' functions, those that name one of the relations, and those that have a record
-- and name one of the columns.
CREATE FUNCTION pgsnowflake.snowflake_planned_functions(retype pgsnowflake.snowflake_retype) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH relation AS MATERIALIZED (
        SELECT oid, (pgsnowflake.snowflake_words(relname))[1] AS word
        FROM pg_class WHERE oid = ANY (retype.tables || retype.views)
    ), field (word) AS MATERIALIZED (
        SELECT DISTINCT (pgsnowflake.snowflake_words(attname))[1]
        FROM unnest(retype.tables, retype.columns) AS narrow (attrelid, attnum) JOIN pg_attribute USING (attrelid, attnum)
    )
    SELECT pg_proc.oid
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang AND lanname = 'plpgsql',
        pgsnowflake.snowflake_words(prosrc) AS words
    WHERE pg_proc.oid IN (SELECT tgfoid FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM relation))
        OR NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, pg_proc.oid, 'e'))
        AND (words && ARRAY(SELECT word FROM relation) OR words && ARRAY(TABLE field) AND ('record' = ANY (words)
            OR proargtypes::oid[] && '{record, anyelement, anynonarray, anycompatible}'::regtype[]::oid[]
            OR proargtypes::oid[] && ARRAY(SELECT reltype FROM pg_class WHERE oid IN (SELECT oid FROM relation))))
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_planned_functions(pgsnowflake.snowflake_retype)
    IS 'internal: the functions whose plans a change of type outdates';

CREATE FUNCTION pgsnowflake.snowflake_retype_statements(retype pgsnowflake.snowflake_retype) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    views CONSTANT oid[] := retype.views;
    -- A partition's copy of a trigger goes and comes with the original.
    triggers CONSTANT oid[] := ARRAY(SELECT oid FROM pg_trigger WHERE oid = ANY (retype.triggers) AND tgparentid = 0);
BEGIN
    IF retype.tables = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT format('DROP %s %s;', upper(type COLLATE "C"), identity)
    FROM (
        SELECT 'pg_policy'::regclass, policy, 0 FROM unnest(retype.policies) AS policy
        UNION ALL
        SELECT 'pg_trigger'::regclass, trigger, 0 FROM unnest(triggers) AS trigger
        UNION ALL
        SELECT 'pg_class'::regclass, view, place FROM unnest(views) WITH ORDINALITY AS listed (view, place)
    ) AS dropped (class, object, place), pg_identify_object(class, object, 0)
    ORDER BY place > 0, place DESC, object;

    -- One statement, and so one rewrite, for each table. Children follow their parents. Foreign keys are checked again
    -- by a query that policies apply to.
    RETURN QUERY
    SELECT unnest(pgsnowflake.snowflake_unforced(ARRAY(SELECT pgsnowflake.snowflake_linked_tables(retype)), ARRAY(
        SELECT format('ALTER TABLE %s %s;%s', attrelid::regclass,
            string_agg(format('ALTER COLUMN %I TYPE bigint', attname), ', ' ORDER BY attnum),
            CASE WHEN min(attlen) = 8 THEN ''
                WHEN EXISTS (SELECT FROM pg_inherits WHERE inhparent = attrelid)
                    THEN ' -- rewrites the table and its children'
                ELSE ' -- rewrites the table' END)
        FROM unnest(retype.tables, retype.columns) WITH ORDINALITY AS narrow (attrelid, attnum, place)
            JOIN pg_attribute USING (attrelid, attnum)
        WHERE attinhcount = 0 GROUP BY attrelid ORDER BY min(place))));
    RETURN QUERY SELECT pgsnowflake.snowflake_repair_statements(retype);

    RETURN QUERY SELECT pgsnowflake.snowflake_view_statements(view) FROM unnest(views) AS view;
    RETURN QUERY
    SELECT pgsnowflake.snowflake_definition('pg_policy'::regclass, policy) FROM unnest(retype.policies) AS policy
    UNION ALL
    SELECT pgsnowflake.snowflake_definition('pg_trigger'::regclass, trigger) FROM unnest(triggers) AS trigger;
    RETURN QUERY
    SELECT pgsnowflake.snowflake_trigger_state(pg_trigger, false)
    FROM pg_trigger WHERE oid = ANY (retype.triggers) AND tgenabled <> 'O' ORDER BY oid;
    RETURN QUERY
    SELECT pgsnowflake.snowflake_comments(class, object)
    FROM (
        SELECT 'pg_policy'::regclass, unnest(retype.policies)
        UNION ALL
        SELECT 'pg_trigger'::regclass, unnest(retype.triggers)
        UNION ALL
        SELECT 'pg_constraint'::regclass, tgconstraint FROM pg_trigger WHERE oid = ANY (retype.triggers)
    ) AS made (class, object);

    -- Any ALTER makes every connection compile a function again. A procedure has no cost to name again.
    RETURN QUERY
    SELECT format('ALTER ROUTINE %s %s;', oid::regprocedure, CASE WHEN prokind <> 'p' THEN 'COST ' || procost
        WHEN prosecdef THEN 'SECURITY DEFINER' ELSE 'SECURITY INVOKER' END)
    FROM pg_proc WHERE oid IN (SELECT pgsnowflake.snowflake_planned_functions(retype)) AND pg_has_role(proowner, 'USAGE')
    ORDER BY oid;

    -- A change of type discards the column's statistics, and autovacuum does not notice.
    RETURN QUERY
    SELECT format('ANALYZE %s%s;', attrelid::regclass,
        CASE WHEN min(attlen) = 8 THEN format(' (%s)', string_agg(quote_ident(attname), ', ' ORDER BY attnum)) END)
    FROM unnest(retype.tables, retype.columns) WITH ORDINALITY AS narrow (attrelid, attnum, place)
        JOIN pg_attribute USING (attrelid, attnum)
        JOIN pg_class ON oid = attrelid
    WHERE relkind <> 'f' AND (attinhcount = 0 OR NOT relispartition) GROUP BY attrelid ORDER BY min(place);
    RETURN QUERY
    SELECT format(step, view::regclass)
    FROM unnest(views) WITH ORDINALITY AS listed (view, place) JOIN pg_class ON oid = view,
        unnest(ARRAY['REFRESH MATERIALIZED VIEW %s;', 'ANALYZE %s;']) WITH ORDINALITY AS steps (step)
    WHERE relkind = 'm' AND relispopulated ORDER BY place, ordinality;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_retype_statements(pgsnowflake.snowflake_retype)
    IS 'internal: the statements that make columns bigint, with all that depends on their type';
-- What would stop a change of type, as far as the catalog tells.

-- The severity is error, warning or info. The problem is a clause about the object, and the fix a sentence.
CREATE TYPE pgsnowflake.snowflake_finding AS (severity text, object text, problem text, fix text, code text);
COMMENT ON TYPE pgsnowflake.snowflake_finding IS 'internal: a row of snowflake_adopt_check, with its SQLSTATE';

-- Raises the errors among the findings, if there are any, with the code and the fix of the first.
CREATE FUNCTION pgsnowflake.snowflake_refuse(verb text, rel regclass, col name, findings pgsnowflake.snowflake_finding[])
    RETURNS void STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    errors pgsnowflake.snowflake_finding[] := ARRAY(SELECT each FROM unnest(findings) AS each WHERE severity = 'error');
BEGIN
    IF cardinality(errors) > 0 THEN
        RAISE USING ERRCODE = errors[1].code, HINT = errors[1].fix,
            MESSAGE = format('cannot %s column %I of %s: %s%s', verb, col, rel,
                (SELECT string_agg(object || ' ' || problem, '; ') FROM unnest(errors[:10])),
                CASE WHEN cardinality(errors) > 10 THEN format('; and %s more', cardinality(errors) - 10) END);
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_refuse(text, regclass, name, pgsnowflake.snowflake_finding[])
    IS 'internal: raises the errors among findings';

CREATE FUNCTION pgsnowflake.snowflake_missing_rights(retype pgsnowflake.snowflake_retype)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object(tableoid, oid, 0), format('belongs to %s, and must change too', relowner::regrole),
        'Call it as a role that owns everything that uses the key, or as a superuser.', '42501'
    FROM pg_class
    WHERE NOT pg_has_role(relowner, 'USAGE') AND oid IN (
        SELECT unnest(retype.tables || retype.views)
        UNION SELECT polrelid FROM pg_policy WHERE oid = ANY (retype.policies)
        UNION SELECT tgrelid FROM pg_trigger WHERE oid = ANY (retype.triggers))
    UNION
    SELECT 'error', pg_describe_object(tableoid, oid, 0),
        format('cannot be made anew, since %s may not create in its schema', role::regrole),
        format('Grant CREATE on schema %s, or call it as a superuser.', relnamespace::regnamespace), '42501'
    FROM pg_class, unnest(ARRAY[relowner, quote_ident(current_user)::regrole::oid]) AS role
    WHERE oid = ANY (retype.views) AND NOT has_schema_privilege(role, relnamespace, 'CREATE')
        AND NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user)
    UNION
    SELECT 'error', pg_describe_object(tableoid, oid, 0),
        format('cannot be made anew, since you may not execute %s', tgfoid::regprocedure),
        'Have EXECUTE on that function granted.', '42501'
    FROM pg_trigger WHERE oid = ANY (retype.triggers) AND tgparentid = 0 AND NOT has_function_privilege(tgfoid, 'EXECUTE')
    UNION
    SELECT 'warning', pg_describe_object(tableoid, oid, 0), 'is not yours, so open connections keep its old plans',
        'If it reads the key, it fails in those until they reconnect or run DISCARD PLANS.', '42804'
    FROM pg_proc WHERE oid IN (SELECT pgsnowflake.snowflake_planned_functions(retype)) AND NOT pg_has_role(proowner, 'USAGE')
    ORDER BY 2, 3
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_missing_rights(pgsnowflake.snowflake_retype)
    IS 'internal: part of a change of type';

-- The objects that neither PostgreSQL nor snowflake_retype_statements can carry over.
CREATE FUNCTION pgsnowflake.snowflake_object_obstacles(retype pgsnowflake.snowflake_retype)
    RETURNS TABLE (object text, problem text) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH dependent AS MATERIALIZED (
        SELECT *, refobjid IN (SELECT unnest(retype.tables)) AS of_column
        FROM pgsnowflake.snowflake_dependents(retype.tables, retype.columns, retype.views)
    ), remade (class, object) AS (
        SELECT 'pg_class'::regclass::oid, unnest(retype.views)
        UNION
        SELECT classid, objid FROM dependent WHERE classid IN ('pg_policy'::regclass, 'pg_trigger'::regclass)
    )
    SELECT pg_describe_object(classid, objid, objsubid),
        format('uses %s', pg_describe_object(refclassid, refobjid, CASE WHEN of_column THEN refobjsubid ELSE 0 END))
    FROM dependent
    WHERE (classid, objid) NOT IN (TABLE remade) AND NOT CASE classid
        WHEN 'pg_rewrite'::regclass THEN (SELECT rulename = '_RETURN' FROM pg_rewrite WHERE oid = objid)
        -- An index or a sequence, but not a generated column.
        WHEN 'pg_class'::regclass THEN objsubid = 0
        WHEN 'pg_attrdef'::regclass THEN
            (SELECT (adrelid, adnum) = (refobjid, refobjsubid) FROM pg_attrdef WHERE oid = objid)
        WHEN 'pg_constraint'::regclass THEN of_column
        ELSE classid = 'pg_statistic_ext'::regclass END
    UNION
    SELECT pg_describe_object(classid, objid, 0), format('belongs to %s', pg_describe_object(refclassid, refobjid, 0))
    FROM remade JOIN pg_depend ON (classid, objid) = (class, object) WHERE deptype IN ('e', 'x')
    UNION
    SELECT pg_describe_object(classoid, objoid, 0), 'has a security label'
    FROM remade JOIN pg_seclabel ON (classoid, objoid) = (class, object)
    UNION
    SELECT pg_describe_object(pg_class.tableoid, pg_class.oid, 0),
        CASE WHEN typacl IS NULL THEN 'is temporary' ELSE 'has privileges on its row type' END
    FROM pg_class JOIN pg_type ON pg_type.oid = reltype
    WHERE pg_class.oid = ANY (retype.views) AND (relpersistence = 't' OR typacl IS NOT NULL)
    UNION
    SELECT pg_describe_object(classid, objid, 0), 'references a single partition'
    FROM dependent JOIN pg_constraint ON (pg_constraint.tableoid, oid) = (classid, objid)
    WHERE confrelid = refobjid AND conparentid = 0 AND pg_partition_root(confrelid) <> confrelid
    UNION
    SELECT pg_describe_object(classid, objid, objsubid), format('stores rows of %s', widened.oid::regclass)
    FROM pg_class AS widened
        JOIN pg_type ON pg_type.oid = widened.reltype
        JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid IN (pg_type.oid, typarray)
        JOIN pg_class AS holder ON classid = 'pg_class'::regclass AND holder.oid = objid
    WHERE widened.oid = ANY (retype.tables) AND holder.relkind IN ('r', 'p', 'm') AND holder.oid <> ALL (retype.views)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_object_obstacles(pgsnowflake.snowflake_retype)
    IS 'internal: part of a change of type';

CREATE FUNCTION pgsnowflake.snowflake_obstacles(retype pgsnowflake.snowflake_retype)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF retype.tables = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_missing_rights(retype);
    RETURN QUERY
    SELECT 'error', object, problem, 'In one transaction, drop it, repeat the call, and create it again.', '0A000'
    FROM pgsnowflake.snowflake_object_obstacles(retype) ORDER BY object, problem;

    RETURN QUERY
    SELECT 'error', pg_describe_object(pg_class.tableoid, attrelid, attnum), problem,
        'PostgreSQL cannot make it a bigint in place. Copy the rows to a new table.', '0A000'
    FROM unnest(retype.tables, retype.columns) AS narrow (attrelid, attnum)
        JOIN pg_attribute USING (attrelid, attnum)
        JOIN pg_class ON oid = attrelid,
        LATERAL (SELECT CASE
            -- A column of a partition key is recorded as a part of its table.
            WHEN EXISTS (SELECT FROM pg_depend
                         WHERE (classid, objid, objsubid, deptype) = (pg_class.tableoid, attrelid, attnum, 'i'))
                THEN format('is in the partition key of %s', attrelid::regclass)
            WHEN attinhcount > 1 THEN 'is inherited from several tables'
            WHEN reloftype <> 0 THEN format('comes from type %s', reloftype::regtype)
            WHEN attinhcount = 0
                AND atttypid NOT IN ('int2'::regtype, 'int4'::regtype, '@extschema@.snowflake_serial'::regtype)
                THEN format('is of domain %s', atttypid::regtype) END) AS found (problem)
    WHERE problem IS NOT NULL;

    RETURN QUERY
    SELECT severity, pg_describe_object(made.tableoid, view, 0), format(problem, source::regclass),
        format(fix, source::regclass), code
    FROM pgsnowflake.snowflake_sources(retype.views)
        JOIN pg_class AS made ON made.oid = view
        JOIN pg_class AS read ON read.oid = source,
        LATERAL (VALUES
            (NOT read.relispopulated, 'error', 'cannot be filled again, since %s is not populated',
                'Run REFRESH MATERIALIZED VIEW %s first.', '55000'),
            (direct AND NOT has_any_column_privilege(made.relowner, source, 'SELECT'), 'error',
                'cannot be filled again, since its owner may not read %s', 'Grant its owner SELECT on %s.', '42501'),
            (read.relrowsecurity AND (read.relforcerowsecurity OR NOT pg_has_role(made.relowner, read.relowner, 'USAGE')),
                'warning', 'will be refreshed with only the rows that the policies of %s show to this connection',
                'Set what those policies read, or refresh it again afterwards.', '01000')
        ) AS cause (applies, severity, problem, fix, code)
    WHERE applies;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_obstacles(pgsnowflake.snowflake_retype)
    IS 'internal: what would stop a change of type';
-- Only PostgreSQL can tell whether a definition still compiles once a column is a bigint. So the change is tried on
-- empty, temporary copies, which locks no client out, and is rolled back.

-- The objects whose copies could not be made, with the columns widened or as they are.
CREATE FUNCTION pgsnowflake.snowflake_try_on_copies(retype pgsnowflake.snowflake_retype, widen boolean)
    RETURNS TABLE (object text, code text, message text)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    -- Tables that have an expression on a widened column, or that a definition names.
    tables oid[] := ARRAY(
        SELECT refobjid
        FROM pgsnowflake.snowflake_dependents(retype.tables, retype.columns, NULL)
            LEFT JOIN pg_constraint ON (pg_constraint.tableoid, pg_constraint.oid) = (classid, objid)
            LEFT JOIN pg_class AS index ON (index.tableoid, index.oid) = (classid, objid)
        WHERE classid IN ('pg_rewrite'::regclass, 'pg_policy'::regclass) OR contype IN ('c', 'x') AND conislocal
            OR relkind IN ('i', 'I') AND NOT relispartition
        UNION SELECT polrelid FROM pg_policy WHERE oid = ANY (retype.policies)
        UNION SELECT tgrelid FROM pg_trigger WHERE oid = ANY (retype.triggers) AND tgparentid = 0
        EXCEPT SELECT unnest(retype.views));
    -- Schemas may share a name, so a copy has its original's only for the length of a statement.
    copies jsonb := (
        SELECT jsonb_object_agg(oid::regclass, jsonb_build_object('oid', oid, 'name', format('pg_temp.%I', relname),
            'borrow', format('ALTER TABLE pg_temp.copy_%s RENAME TO %I;', oid, relname),
            'return', format('ALTER TABLE pg_temp.%I RENAME TO copy_%s;', relname, oid)))
        FROM pg_class WHERE oid = ANY (tables || retype.views));
    step record;
BEGIN
    FOR step IN
        SELECT 0 AS stage, 0 AS place, pg_class.tableoid AS class, oid,
            format('CREATE TABLE pg_temp.copy_%s (LIKE %s INCLUDING CONSTRAINTS INCLUDING INDEXES);', oid, oid::regclass)
            || concat(string_agg(format('ALTER TABLE pg_temp.copy_%s ALTER %I TYPE bigint;', oid, attname), '')
                FILTER (WHERE widen AND attname IS NOT NULL)) AS statement
        FROM pg_class
            LEFT JOIN unnest(retype.tables, retype.columns) AS narrow (attrelid, attnum) ON attrelid = oid
            LEFT JOIN pg_attribute USING (attrelid, attnum)
        WHERE oid = ANY (tables) GROUP BY pg_class.tableoid, oid
        UNION ALL
        SELECT stage, place, class, oid, (
            -- Each qualified name that has a copy is replaced.
            SELECT concat(string_agg(DISTINCT copy ->> 'borrow', '') FILTER (WHERE copy ->> 'oid' <> oid::text),
                string_agg(coalesce(copy ->> 'name', token[1]), '' ORDER BY ordinality),
                string_agg(DISTINCT copy ->> 'return', ''))
            FROM regexp_matches(statement, '(?:"[^"]*"|[[:alnum:]_$])+(?:[.](?:"[^"]*"|[[:alnum:]_$])+)?|.', 'g')
                WITH ORDINALITY AS tokens (token), jsonb_extract_path(copies, token[1]) AS copy)
        FROM (
            SELECT 1, place, 'pg_class'::regclass::oid, view, pgsnowflake.snowflake_with_operators('pg_class'::regclass,
                view, format('CREATE VIEW %s AS %s', view::regclass, pg_get_viewdef(view)))
            FROM unnest(retype.views) WITH ORDINALITY AS listed (view, place)
            UNION ALL
            SELECT 2, 0, tableoid, oid, pgsnowflake.snowflake_definition(tableoid, oid)
            FROM (SELECT tableoid, oid FROM pg_policy WHERE oid = ANY (retype.policies)
                  UNION ALL
                  SELECT tableoid, oid FROM pg_trigger WHERE oid = ANY (retype.triggers) AND tgparentid = 0) AS attached
        ) AS definitions (stage, place, class, oid, statement)
        ORDER BY stage, place, oid
    LOOP
        BEGIN
            PERFORM pgsnowflake.snowflake_run(ARRAY[step.statement], 'pg_catalog, pg_temp');
        EXCEPTION WHEN lock_not_available THEN
            RAISE;
        WHEN OTHERS THEN
            SELECT pg_describe_object(step.class, step.oid, 0), SQLSTATE, SQLERRM INTO object, code, message;
            RETURN NEXT;
        END;
    END LOOP;
    RAISE SQLSTATE 'SF000';
EXCEPTION WHEN SQLSTATE 'SF000' THEN
    RETURN;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_try_on_copies(pgsnowflake.snowflake_retype, boolean)
    IS 'internal: part of snowflake_adopt_check';

-- A copy can fail for being a copy, or for lack of another. Only a failure that the widening adds is the object's own.
CREATE FUNCTION pgsnowflake.snowflake_rehearse(retype pgsnowflake.snowflake_retype)
    RETURNS SETOF pgsnowflake.snowflake_finding LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN anyway THEN 'info' ELSE 'error' END, object,
        CASE WHEN anyway THEN 'could not be tried with a bigint: ' ELSE 'does not work with a bigint: ' END || message,
        CASE WHEN anyway THEN 'Adoption changes nothing if it fails. To try it first, use a primary and a role with TEMP.'
            ELSE 'Change it to take a bigint, or add a cast.' END, code
    FROM (
        SELECT *, object IN (SELECT object FROM pgsnowflake.snowflake_try_on_copies(retype, false)) AS anyway
        FROM pgsnowflake.snowflake_try_on_copies(retype, true) WHERE code <> '42P01'
    ) AS failed
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_rehearse(pgsnowflake.snowflake_retype)
    IS 'internal: the definitions that a change of type would break';
-- The key that is to be adopted, and what becomes of its default and its sequence.

-- The column that a caller names, if it is an integer of a table.
CREATE FUNCTION pgsnowflake.snowflake_key_column(rel regclass, col name) RETURNS pg_catalog.pg_attribute
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := (SELECT pg_attribute FROM pg_attribute WHERE attrelid = rel AND attname = col AND attnum > 0);
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = rel AND relkind IN ('r', 'p')) THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a table', rel);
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
    RETURN key;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_key_column(regclass, name)
    IS 'internal: part of snowflake_adopt and snowflake_revert';

-- Why a column's values come from elsewhere, if they do.
CREATE FUNCTION pgsnowflake.snowflake_key_obstacles(key pg_catalog.pg_attribute)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object('pg_class'::regclass, key.attrelid, key.attnum), problem, fix, '0A000'
    FROM (VALUES
        (key.attinhcount > 0, 'is inherited', 'Name the parent table instead.'),
        (key.attgenerated <> '', 'is a generated column', 'Name the column that it is computed from instead.'),
        (EXISTS (SELECT FROM pg_constraint WHERE conrelid = key.attrelid AND contype = 'f' AND key.attnum = ANY (conkey)),
            'references another key', 'Name that key instead.')) AS cause (applies, problem, fix)
    WHERE applies LIMIT 1
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_key_obstacles(pg_catalog.pg_attribute)
    IS 'internal: part of snowflake_adopt and snowflake_revert';

-- What the caller asks for. A null layout or node is one that was not given.
CREATE TYPE pgsnowflake.snowflake_request AS (rel regclass, col name, layout snowflake_layout, datacenter integer,
    machine integer, subscribers_ready boolean, path text);
COMMENT ON TYPE pgsnowflake.snowflake_request IS 'internal: the arguments of snowflake_adopt';

-- What that means for the catalog as it is now. The node is null for the server's own, and the new default is null if
-- the old one stays. The key's values are held by holder_tables and holder_columns, the narrow ones of which change type.
CREATE TYPE pgsnowflake.snowflake_adoption AS (rel regclass, col name, attnum smallint, layout snowflake_layout,
    datacenter integer, machine integer, new_default text, holder_tables oid[], holder_columns smallint[],
    retype pgsnowflake.snowflake_retype, subscribers_ready boolean, path text);
COMMENT ON TYPE pgsnowflake.snowflake_adoption IS 'internal: what snowflake_adopt is to do';

CREATE FUNCTION pgsnowflake.snowflake_resolve(request pgsnowflake.snowflake_request)
    RETURNS pgsnowflake.snowflake_adoption STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := pgsnowflake.snowflake_key_column(request.rel, request.col);
    old record := pgsnowflake.snowflake_column_default(key);
    job pgsnowflake.snowflake_adoption;
BEGIN
    IF request.datacenter IS NOT NULL AND request.machine IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'a datacenter needs a machine too';
    END IF;
    SELECT request.rel, request.col, key.attnum, coalesce(request.layout, old.layout, 'default'),
        CASE WHEN request.machine IS NULL THEN old.datacenter ELSE coalesce(request.datacenter, 0) END,
        coalesce(request.machine, old.machine), NULL, array_agg(attrelid), array_agg(attnum),
        pgsnowflake.snowflake_reach(array_agg(attrelid) FILTER (WHERE attlen < 8),
            array_agg(attnum) FILTER (WHERE attlen < 8)),
        request.subscribers_ready, request.path
    INTO job FROM pgsnowflake.snowflake_key_holders(key.attrelid, key.attnum);

    IF old.draws AND (request.layout IS NULL OR request.layout::text = old.layout::text)
        AND (job.datacenter, job.machine) IS NOT DISTINCT FROM (old.datacenter, old.machine)
    THEN
        RETURN job;
    ELSIF old.draws AND coalesce(request.layout, old.layout) IS NULL THEN
        PERFORM pgsnowflake.snowflake_need_layout(key);
    END IF;
    job.new_default := format('%s%s)', left('@extschema@.snowflake_next()'::regprocedure::text, -1),
        concat_ws(', ', job.datacenter || ', ' || job.machine,
            CASE WHEN job.layout::text <> 'default' THEN format('%L::%s', job.layout, pg_typeof(job.layout)) END));
    RETURN job;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_resolve(pgsnowflake.snowflake_request) IS 'internal: part of snowflake_adopt';

-- The sequences that the key gives up, each with the other objects that use it. An identity's is dropped, and so is a
-- serial's that has no such users.
CREATE FUNCTION pgsnowflake.snowflake_old_sequences(job pgsnowflake.snowflake_adoption)
    RETURNS TABLE (sequence regclass, of_identity boolean, dropped boolean, users text[])
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    WITH replaced (object) AS (
        SELECT oid FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = ANY (ARRAY(SELECT pgsnowflake.snowflake_family(job.rel))) AND attname = job.col
    ), linked (sequence, link) AS (
        SELECT objid, deptype FROM pg_depend
        WHERE (classid, refclassid) = ('pg_class'::regclass, 'pg_class'::regclass)
            AND (refobjid, refobjsubid) = (job.rel, job.attnum)
        UNION
        SELECT refobjid, deptype FROM replaced JOIN pg_depend ON (classid, objid) = ('pg_attrdef'::regclass, object)
        WHERE refclassid = 'pg_class'::regclass AND deptype = 'n'
    )
    SELECT sequence, 'i' = ANY (links), 'i' = ANY (links) OR 'a' = ANY (links) AND users = '{}', users
    FROM (SELECT sequence, array_agg(link) AS links FROM linked GROUP BY sequence) AS found
        JOIN pg_sequence ON seqrelid = sequence,
        LATERAL (SELECT ARRAY(
            SELECT DISTINCT pg_describe_object(classid, objid, objsubid) FROM pg_depend
            WHERE (refclassid, refobjid) = ('pg_class'::regclass, sequence)
                AND NOT (classid = 'pg_attrdef'::regclass AND objid IN (TABLE replaced)) ORDER BY 1)) AS other (users)
    WHERE job.new_default IS NOT NULL ORDER BY sequence
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_old_sequences(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt';

CREATE FUNCTION pgsnowflake.snowflake_default_statements(job pgsnowflake.snowflake_adoption) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF job.new_default IS NULL THEN
        RETURN;
    ELSIF (pgsnowflake.snowflake_key_column(job.rel, job.col)).attidentity <> '' THEN
        -- snowflake_revert gives children a default from the identity's sequence.
        RETURN QUERY
        SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT;', attrelid::regclass, attname)
        FROM pg_inherits JOIN pg_attribute ON attrelid = inhrelid
        WHERE inhparent = job.rel AND attname = job.col AND atthasdef ORDER BY attrelid;
        RETURN NEXT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;', job.rel, job.col);
    END IF;
    RETURN NEXT format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s;', job.rel, job.col, job.new_default);
    RETURN QUERY
    SELECT format('DROP SEQUENCE %s;', sequence) FROM pgsnowflake.snowflake_old_sequences(job)
    WHERE dropped AND NOT of_identity;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_default_statements(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt';
-- Whether the tables that hold a key would take its new IDs.

-- snowflake_health, for callers who were granted snowflake_adopt alone.
CREATE FUNCTION pgsnowflake.snowflake_draw_state(layout snowflake_layout)
    RETURNS TABLE (datacenter integer, machine integer, node_source text, id_lead interval, mark_lead interval,
        can_draw boolean, error_code text, problem text, hint text,
        lease_ends timestamptz, lease_left interval, lease_problem text)
    VOLATILE PARALLEL RESTRICTED ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_health';
COMMENT ON FUNCTION pgsnowflake.snowflake_draw_state(snowflake_layout) IS 'internal: snowflake_health';

-- IDs that the new default could give: two of the present tick, and one of a later one.
CREATE FUNCTION pgsnowflake.snowflake_sample_ids(job pgsnowflake.snowflake_adoption) RETURNS bigint[]
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own record;
    ids bigint[] := '{}';
BEGIN
    SELECT * INTO own FROM pgsnowflake.snowflake_draw_state(job.layout);
    FOR place IN 0..2 LOOP
        ids := ids || @extschema@.snowflake_make(clock_timestamp() + make_interval(secs => place / 2),
            coalesce(job.datacenter, own.datacenter, 0), coalesce(job.machine, own.machine, 0), place % 2, job.layout);
    END LOOP;
    RETURN ids;
EXCEPTION WHEN data_exception THEN
    -- The layout has no sequence, or cannot hold the node or the time. snowflake_draw_findings reports those two.
    RETURN ids;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_sample_ids(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt_check';

-- Evaluates a condition on a row of rel that has this value in one column and nulls in the rest. The rest are hidden
-- from the planner in subqueries. So the answer is certain, and holds for any row, if the plan has none of them left.
CREATE FUNCTION pgsnowflake.snowflake_evaluate(rel regclass, col smallint, value bigint, condition text, path text,
        OUT accepted boolean, OUT certain boolean)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := (
        SELECT format('SELECT (%s) IS NOT FALSE FROM (SELECT %s) AS %I', condition,
            string_agg(CASE WHEN attnum = col THEN format('%L::pg_catalog.int8 AS %I', value, attname)
                ELSE format('(SELECT (NULL::%s).%I) AS %2$I', rel, attname) END, ', '), min(relname))
        FROM pg_attribute JOIN pg_class ON oid = attrelid WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped);
    own_path text := format('SET LOCAL search_path = %s; ', path);
    plan json;
BEGIN
    BEGIN
        plan := pgsnowflake.snowflake_as_owner(rel, own_path || 'EXPLAIN (FORMAT JSON) ' || query)::text;
        accepted := pgsnowflake.snowflake_as_owner(rel, own_path || query)::text;
    EXCEPTION WHEN lock_not_available THEN
        RAISE;
    WHEN OTHERS THEN
        -- An insert would fail too, unless it is this query that is at fault: class 42, or a function that writes.
        accepted := left(SQLSTATE, 2) IN ('42', '25');
    END;
    certain := plan #> '{0, Plan, Plans}' IS NULL;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_evaluate(regclass, smallint, bigint, text, text)
    IS 'internal: part of snowflake_adopt_check';

-- What each column that holds the key must satisfy. An expression of an index or a generated column must be computable.
CREATE FUNCTION pgsnowflake.snowflake_conditions(tables oid[], columns smallint[])
    RETURNS TABLE (object text, rel oid, col smallint, condition text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET extra_float_digits = 3 AS $$
    SELECT DISTINCT pg_describe_object(classid, objid, objsubid), refobjid, refobjsubid::smallint,
        -- A partition's own condition binds only the rows that go to it.
        format('NOT (%s) OR %s', coalesce(pg_get_partition_constraintdef(refobjid), 'true'), condition)
    FROM pgsnowflake.snowflake_dependents(tables, columns, NULL), LATERAL (
        SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint
        WHERE (tableoid, oid) = (classid, objid) AND contype = 'c' AND conislocal
        UNION ALL
        SELECT format('CASE WHEN %s THEN num_nulls(%s) >= 0 END', coalesce(pg_get_expr(indpred, indrelid), 'true'),
            coalesce(pg_get_expr(indexprs, indrelid), '0'))
        FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE (pg_class.tableoid, oid) = (classid, objid) AND NOT relispartition AND num_nulls(indexprs, indpred) < 2
        UNION ALL
        SELECT format('num_nulls((%s)::%s) >= 0', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = refobjid AND attgenerated <> '' AND attinhcount = 0
            AND (classid, objid, objsubid) IN ((pg_attrdef.tableoid, oid, 0), ('pg_class'::regclass, adrelid, adnum))
    ) AS found (condition)
    UNION ALL
    SELECT format('domain %s of %s', atttypid::regtype, pg_describe_object('pg_class'::regclass, attrelid, attnum)),
        attrelid, attnum, format('num_nulls(%I::%s) >= 0', attname, atttypid::regtype)
    FROM unnest(tables, columns) AS holder (attrelid, attnum) JOIN pg_attribute USING (attrelid, attnum)
    WHERE attlen = 8 AND attinhcount = 0 AND atttypid NOT IN ('int8'::regtype, '@extschema@.snowflake_serial'::regtype)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_conditions(oid[], smallint[]) IS 'internal: part of snowflake_adopt_check';

-- For each partition tree that is divided by one of the columns: that some partition takes a row, and that one other
-- than a default partition does.
CREATE FUNCTION pgsnowflake.snowflake_routes(tables oid[], columns smallint[])
    RETURNS TABLE (rel oid, col smallint, anywhere text, by_bounds text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO' SET extra_float_digits = 3 AS $$
    WITH divided (root, name) AS (
        SELECT DISTINCT pg_partition_root(attrelid), attname
        FROM unnest(tables, columns) AS holder (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum)
            JOIN pg_depend ON (classid, objid, objsubid, deptype) = ('pg_class'::regclass, attrelid, attnum, 'i')
        WHERE attlen = 8
    )
    SELECT root, attnum, string_agg(condition, ' OR '),
        string_agg(condition, ' OR ') FILTER (WHERE pg_get_expr(relpartbound, 0) <> 'DEFAULT')
    FROM divided
        JOIN pg_attribute ON (attrelid, attname) = (root, name),
        pgsnowflake.snowflake_family(root) AS member
        JOIN pg_class ON oid = member AND relkind <> 'p',
        coalesce(pg_get_partition_constraintdef(member), 'true') AS condition
    GROUP BY root, attnum
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_routes(oid[], smallint[]) IS 'internal: part of snowflake_adopt_check';

-- A condition that refuses the next old key as well is no fault of adoption, unless it is on the key itself and certain.
CREATE FUNCTION pgsnowflake.snowflake_fit_findings(job pgsnowflake.snowflake_adoption, old_key bigint)
    RETURNS SETOF pgsnowflake.snowflake_finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ids bigint[] := pgsnowflake.snowflake_sample_ids(job);
    tables oid[] := job.holder_tables;
    columns smallint[] := job.holder_columns;
    rule record;
    refusal record;
BEGIN
    FOR rule IN
        -- Rows that are inserted into a parent never meet the conditions of its plain children.
        SELECT object, rel, col, condition, NOT EXISTS (
                SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhrelid = rel AND NOT relispartition
            ) AS binding, 'refuses new IDs, such as %s' AS problem,
            'Drop it, or change it to allow them.' AS fix
        FROM pgsnowflake.snowflake_conditions(tables, columns)
        UNION ALL
        SELECT format('table %s', rel::regclass), rel, col, route.*,
            'Add partitions for them, as snowflake_partition does for a range.'
        FROM pgsnowflake.snowflake_routes(tables, columns), LATERAL (VALUES
            (anywhere, true, 'has no partition for new IDs, such as %s'),
            (by_bounds, false, 'has only a default partition for new IDs, such as %s')) AS route (condition, binding)
        WHERE binding OR route.condition <> anywhere
        ORDER BY object, binding DESC
    LOOP
        SELECT id, certain INTO refusal
        FROM unnest(ids) AS id, pgsnowflake.snowflake_evaluate(rule.rel, rule.col, id, rule.condition, job.path)
        WHERE NOT accepted LIMIT 1;
        IF FOUND AND (refusal.certain AND (rule.rel, rule.col) = (job.rel::oid, job.attnum)
            OR (pgsnowflake.snowflake_evaluate(rule.rel, rule.col, old_key, rule.condition, job.path)).accepted)
        THEN
            RETURN NEXT ROW(CASE WHEN refusal.certain AND rule.binding THEN 'error' ELSE 'warning' END, rule.object,
                format(rule.problem, refusal.id) || CASE WHEN refusal.certain THEN '' ELSE ', in some rows' END,
                rule.fix, '23514'::text);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_fit_findings(pgsnowflake.snowflake_adoption, bigint)
    IS 'internal: part of snowflake_adopt_check';
-- PostgreSQL records nothing about what a function's body uses, so these go by its words. They miss SQL that is built
-- from pieces, and they name some functions that are fine.

-- The application's functions, each with its text in lower case and without comments.
CREATE FUNCTION pgsnowflake.snowflake_bodies() RETURNS TABLE (function oid, body text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_proc.oid, lower(regexp_replace(coalesce(pg_get_function_sqlbody(pg_proc.oid), prosrc),
        '(''[^'']*'')|--[^' || chr(10) || ']*|/[*](?:[^*]|[*]+[^*/])*[*]+/', chr(92) || '1 ', 'g') COLLATE "C")
    FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
    WHERE pg_proc.oid >= 16384 AND lanname NOT IN ('c', 'internal')
        AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (pg_proc.tableoid, pg_proc.oid, 'e'))
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_bodies() IS 'internal: part of snowflake_adopt_check';

-- Whatever still counts on the key's sequence.
CREATE FUNCTION pgsnowflake.snowflake_sequence_findings(job pgsnowflake.snowflake_adoption)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH old AS MATERIALIZED (
        SELECT old.*, relnamespace, lower(relname COLLATE "C") AS name, lower(nspname COLLATE "C") AS schema,
            (SELECT count(*) FROM pg_class AS other WHERE other.relname = pg_class.relname) = 1 AS unique_name
        FROM pgsnowflake.snowflake_old_sequences(job) AS old
            JOIN pg_class ON pg_class.oid = sequence JOIN pg_namespace ON pg_namespace.oid = relnamespace
    ), code AS MATERIALIZED (
        SELECT described, pronamespace, is_trigger, replace(translate(body, '" ', ''), '((', '(') AS text,
            pgsnowflake.snowflake_words(body) AS words
        FROM (
            SELECT ARRAY[pg_proc.tableoid, function], pronamespace,
                function IN (SELECT tgfoid FROM pg_trigger WHERE tgrelid = job.rel), body
            FROM pgsnowflake.snowflake_bodies() JOIN pg_proc ON oid = function
            UNION ALL
            -- Other defaults that find a sequence only as they run. Their table's name counts as one of their words.
            SELECT ARRAY[pg_attrdef.tableoid, pg_attrdef.oid], relnamespace, false,
                lower(pg_get_expr(adbin, 0) || ' ' || relname COLLATE "C")
            FROM pg_attrdef JOIN pg_class ON pg_class.oid = adrelid
                JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
            WHERE attgenerated = '' AND NOT (attname = job.col AND adrelid IN (SELECT pgsnowflake.snowflake_family(job.rel)))
                AND adbin::text ~ format(':funcid (%s|%s|%s) ', 'lastval'::regproc::oid,
                    'pg_get_serial_sequence'::regproc::oid, 'regclass(text)'::regprocedure::oid)
        ) AS source (described, pronamespace, is_trigger, body)
        WHERE job.new_default IS NOT NULL AND body ~ 'nextval|currval|setval|lastval|sequence|last_value|new[.]'
    ), key AS (
        SELECT lower(relname COLLATE "C") AS name, lower(job.col COLLATE "C") AS col FROM pg_class WHERE oid = job.rel
    ), found (object, certain, problem) AS (
        SELECT unnest(users), of_identity, format('uses sequence %s, which will no longer give the key', sequence) FROM old
        UNION ALL
        SELECT pg_describe_object(described[1], described[2], 0),
            dropped AND (strpos(text, format('val(''%s.%s''', schema, name)) > 0
                OR strpos(text, format('val(''%s''', name)) > 0 AND (unique_name OR pronamespace = relnamespace)),
            format('uses sequence %s, which will %s', sequence,
                CASE WHEN dropped THEN 'be dropped' ELSE 'no longer give the key' END)
        FROM code JOIN old ON words @> pgsnowflake.snowflake_words(name)
        -- Not if it only names a sequence of another schema.
        WHERE strpos(replace(replace(text, schema || '.' || name, name), '.' || name, ''), replace(name, ' ', '')) > 0
        UNION ALL
        SELECT pg_describe_object(described[1], described[2], 0), false, problem
        FROM code, key, LATERAL (VALUES
            ('pg_get_serial_sequence' = ANY (words), 'calls pg_get_serial_sequence, which will give null for the key'),
            ('lastval' = ANY (words), 'calls lastval, which will not give the key'),
            (is_trigger AND (strpos(text, 'new.' || col || ':=') > 0 OR strpos(text, 'intonew.' || col) > 0
                OR strpos(text, 'new.' || col || '=nextval') > 0), 'sets the key in a trigger, over its default')
        ) AS sign (shown, problem)
        WHERE shown AND (is_trigger OR words @> pgsnowflake.snowflake_words(key.name))
    )
    SELECT CASE WHEN certain THEN 'error' ELSE 'warning' END, object, problem,
        'Let the default give the key, and read it with INSERT ... RETURNING.', '2BP01'
    FROM found ORDER BY object, problem
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_sequence_findings(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt_check';

-- smallint and integer, their domains, and arrays of all these.
CREATE FUNCTION pgsnowflake.snowflake_narrow_types() RETURNS oid[]
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(oid) || array_agg(typarray) FROM pg_type WHERE typoutput IN ('int2out'::regproc, 'int4out'::regproc)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_narrow_types() IS 'internal: part of snowflake_adopt_check';

-- The functions that handle the key and have an integer that they could put it in. One handles the key if it names a
-- column that holds it, or takes all columns, and either names that table or is a trigger of it.
CREATE FUNCTION pgsnowflake.snowflake_function_findings(job pgsnowflake.snowflake_adoption)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH narrow (type) AS MATERIALIZED (
        SELECT unnest(pgsnowflake.snowflake_narrow_types())
    ), holder AS MATERIALIZED (
        SELECT attrelid, attnum, pgsnowflake.snowflake_words(relname) AS table_words,
            pgsnowflake.snowflake_words(attname) AS column_words
        FROM unnest(job.holder_tables, job.holder_columns) AS holder (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum) JOIN pg_class ON oid = attrelid
        UNION ALL
        SELECT oid, 0, pgsnowflake.snowflake_words(relname), pgsnowflake.snowflake_words(job.col)
        FROM pg_class WHERE oid = ANY ((job.retype).views)
    ), code AS MATERIALIZED (
        SELECT function, body, ARRAY(SELECT DISTINCT unnest(pgsnowflake.snowflake_words(body))) AS words,
            ARRAY(SELECT unnest(proargtypes::oid[] || proallargtypes || prorettype) INTERSECT TABLE narrow) <> '{}'
                AS narrow_signature
        FROM pgsnowflake.snowflake_bodies() JOIN pg_proc ON oid = function
    ), met (function, column_words) AS MATERIALIZED (
        SELECT function, column_words FROM code, unnest(words) AS word JOIN holder ON table_words[1] = word
        WHERE words @> table_words
        UNION
        SELECT tgfoid, column_words FROM holder JOIN pg_trigger ON tgrelid = attrelid
    ), handler AS MATERIALIZED (
        SELECT DISTINCT code.* FROM met JOIN code USING (function)
        WHERE words @> column_words OR body ~ '(select[[:space:]]*|[.])[*]' OR EXISTS (
            SELECT FROM unnest(words) AS word WHERE right(word, length(column_words[1]) + 1) = '_' || column_words[1])
    ), named (function, verb, name) AS MATERIALIZED (
        SELECT DISTINCT function, coalesce(match[1], 'call'), coalesce(match[2], match[3])
        FROM handler, regexp_matches(translate(body, '"', ''),
            '(into|update|new[.])[[:space:]]*(?:[[:alnum:]_]+[.])?([[:alnum:]_]+)|([[:alnum:]_]+)[[:space:]]*[(]', 'g')
            AS match
    ), narrow_column AS MATERIALIZED (
        SELECT attrelid, attname, lower(relname COLLATE "C") AS table_name, lower(attname COLLATE "C") AS column_name
        FROM pg_attribute JOIN pg_class ON oid = attrelid
        WHERE EXISTS (TABLE handler) AND relkind IN ('r', 'p', 'f') AND attnum > 0 AND oid >= 16384
            AND atttypid IN (TABLE narrow) AND (attrelid, attnum) NOT IN (SELECT attrelid, attnum FROM holder)
            -- Not another table's own key.
            AND (attrelid, attnum) NOT IN (
                SELECT refobjid, refobjsubid FROM pg_sequence
                    JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, seqrelid))
    ), place (function, description) AS (
        SELECT function, 'an argument or its result' FROM handler WHERE narrow_signature
        UNION
        SELECT function, 'a variable or a cast' FROM handler WHERE words && '{int,integer,int4,int2,smallint}'
        UNION
        SELECT function, 'an advisory lock of two numbers' FROM handler WHERE body ~ 'advisory[a-z_]* *[(][^(),]*,'
        UNION
        SELECT function, format('an argument of %s', pg_proc.oid::regprocedure)
        FROM named JOIN pg_proc ON lower(proname COLLATE "C") = name
        WHERE verb = 'call' AND oid >= 16384 AND proargtypes::oid[] && ARRAY(TABLE narrow)
        UNION
        SELECT function, format('column %I of %s', attname, attrelid::regclass)
        FROM named JOIN narrow_column ON table_name = name WHERE verb IN ('into', 'update')
        UNION
        SELECT function, format('column %I of %s', attname, attrelid::regclass)
        FROM named JOIN narrow_column ON column_name = name JOIN pg_trigger ON (tgrelid, tgfoid) = (attrelid, function)
        WHERE verb = 'new.' AND tgparentid = 0
    )
    SELECT 'warning', pg_describe_object('pg_proc'::regclass, function, 0),
        'may put the key in an integer: ' || array_to_string((array_agg(description ORDER BY description))[:10], ', '),
        'Make each that takes the key a bigint.', '22003'
    FROM place GROUP BY function ORDER BY 2
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_function_findings(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt_check';

-- A view, a policy, a trigger's condition or a referencing column's default that compiles with a bigint, but casts to an
-- integer, gets one from a function of the application's, or has a bound of nine or ten digits.
CREATE FUNCTION pgsnowflake.snowflake_cast_findings(job pgsnowflake.snowflake_adoption)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH used AS MATERIALIZED (
        SELECT DISTINCT classid AS class, objid AS object, ev_class AS view
        FROM pgsnowflake.snowflake_dependents(job.holder_tables, job.holder_columns, NULL)
            LEFT JOIN pg_rewrite ON (pg_rewrite.tableoid, oid) = (classid, objid) AND rulename = '_RETURN'
        WHERE classid IN ('pg_policy'::regclass, 'pg_trigger'::regclass) OR ev_class IS NOT NULL
        UNION ALL
        SELECT pg_attrdef.tableoid, oid, NULL
        FROM unnest(job.holder_tables, job.holder_columns) AS holder (adrelid, adnum) JOIN pg_attrdef USING (adrelid, adnum)
        WHERE EXISTS (SELECT FROM pg_constraint WHERE conrelid = adrelid AND contype = 'f' AND adnum = ANY (conkey))
    )
    SELECT 'warning', coalesce(pg_describe_object('pg_class'::regclass, view, 0), pg_describe_object(class, object, 0)),
        'uses the key, and casts to or compares with an integer', 'If that value is the key, make it a bigint.', '22003'
    FROM used
    WHERE CASE WHEN view IS NOT NULL THEN pg_get_viewdef(view)
            WHEN class = 'pg_attrdef'::regclass THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE oid = object)
            ELSE pgsnowflake.snowflake_definition(class, object) END ~ '[)]::(integer|smallint)|[<=] [0-9]{9,10}[)]'
        OR EXISTS (
            SELECT FROM pg_depend JOIN pg_proc ON (pg_proc.tableoid, oid) = (refclassid, refobjid)
            WHERE (classid, objid) = (class, object) AND prorettype IN (SELECT unnest(pgsnowflake.snowflake_narrow_types())))
    ORDER BY 2
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_cast_findings(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt_check';
-- A name as lower-case words between underscores, so that PostId and post_id are alike.
CREATE FUNCTION pgsnowflake.snowflake_snake_case(name text) RETURNS text
    IMMUTABLE STRICT
    RETURN pg_catalog.lower(
        pg_catalog.regexp_replace(name COLLATE "C", '(?<=[a-z0-9])(?=[A-Z])|[ -]'::text, '_'::text, 'g'::text));
COMMENT ON FUNCTION pgsnowflake.snowflake_snake_case(text) IS 'internal: part of snowflake_adopt_check';

-- Narrow columns that have no foreign key, but are named as if they held the key.
CREATE FUNCTION pgsnowflake.snowflake_name_findings(job pgsnowflake.snowflake_adoption)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH key AS (
        SELECT relname, relnamespace, pgsnowflake.snowflake_snake_case(relname) AS plural,
            pgsnowflake.snowflake_snake_case(job.col) AS col
        FROM pg_class WHERE oid = job.rel
    ), likely (name) AS MATERIALIZED (
        -- For blog_entries.id: blog_entry_id, entry_id, entryid and so on.
        SELECT unnest(ARRAY[stem || '_' || col, stem || col, stem || '_id', stem || 'id', 'id_' || stem])
        FROM key, unnest(ARRAY[plural, substring(plural FROM '[^_]+$')]) AS noun, unnest(ARRAY[noun,
            substring(noun FROM '(.+)s$'), substring(noun FROM '(.+)es$'), substring(noun FROM '(.+)ies$') || 'y',
            CASE noun WHEN 'people' THEN 'person' WHEN 'children' THEN 'child' END]) AS stem
        UNION
        -- The key's own name, and those of the columns that do reference it, unless they say nothing.
        SELECT name FROM unnest(job.holder_tables, job.holder_columns) AS holder (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum), pgsnowflake.snowflake_snake_case(attname) AS name
        WHERE name NOT IN ('id', 'pk', 'key', 'parent_id')
    ), narrow AS MATERIALIZED (
        SELECT attrelid, attnum, attname, relnamespace
        FROM pg_attribute JOIN pg_class ON oid = attrelid
        WHERE atttypid = ANY ((SELECT pgsnowflake.snowflake_narrow_types())::oid[]) AND attrelid >= 16384 AND attnum > 0
            AND attinhcount = 0 AND attidentity = '' AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't'
    ), reading AS MATERIALIZED (
        SELECT attname, name, EXISTS (
            -- The whole name or its last words, also in the plural.
            SELECT FROM string_to_array(regexp_replace(name, 'ids$', 'id'), '_') AS words,
                generate_subscripts(words, 1) AS first
            WHERE array_to_string(words[first:], '_') IN (TABLE likely)) AS is_likely
        FROM (SELECT DISTINCT attname FROM narrow) AS names, pgsnowflake.snowflake_snake_case(attname) AS name
    ), suspect AS MATERIALIZED (
        SELECT narrow.*, problem
        FROM narrow JOIN reading USING (attname), LATERAL (SELECT CASE
            WHEN is_likely OR attrelid = job.rel AND name = 'parent_id'
                THEN 'is named like a reference to the key, but has no foreign key'
            WHEN name ~ '_id$' AND EXISTS (
                SELECT FROM pg_attribute AS kind
                WHERE kind.attrelid = narrow.attrelid AND kind.attnum > 0 AND pgsnowflake.snowflake_snake_case(kind.attname)
                    IN (left(name, -2) || 'type', CASE name WHEN 'object_id' THEN 'content_type_id' END))
                THEN 'is named like a reference to any table, and has no foreign key' END) AS found (problem)
        WHERE problem IS NOT NULL
    )
    SELECT 'warning', pg_describe_object('pg_class'::regclass, attrelid, attnum), problem,
        'If it holds the key, make it a bigint, or give it a foreign key before you adopt.', '22003'
    FROM suspect, key
    WHERE (attrelid, attnum) NOT IN (SELECT * FROM unnest(job.holder_tables, job.holder_columns))
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'f' AND attnum = ANY (conkey))
        -- A schema that has a table of the same name means its own.
        AND (suspect.relnamespace = key.relnamespace OR NOT EXISTS (
            SELECT FROM pg_class AS own WHERE (own.relname, own.relnamespace) = (key.relname, suspect.relnamespace)))
    ORDER BY 2
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_name_findings(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt_check';
-- snowflake_adopt_check, which gathers the findings of this file and its neighbours.

-- Whether the new default would work, and would stay above the column's highest value.
CREATE FUNCTION pgsnowflake.snowflake_draw_findings(job pgsnowflake.snowflake_adoption, highest bigint)
    RETURNS SETOF pgsnowflake.snowflake_finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    call text := format('default %s', job.new_default);
    health record;
    newest timestamptz;
BEGIN
    IF job.new_default IS NULL THEN
        RETURN;
    END IF;
    SELECT * INTO health FROM pgsnowflake.snowflake_draw_state(job.layout);
    newest := clock_timestamp() + coalesce(health.id_lead, '0');
    -- Trouble with the server's own node is reported last, and is none for a default that names one.
    IF health.error_code = '22023' OR health.problem ~ 'machine is not set' THEN
        health.hint := concat_ws(' ', health.hint, 'Or pass a node, as in datacenter => 0, machine => 0.');
        health.can_draw := job.machine IS NOT NULL;
    END IF;
    IF NOT health.can_draw THEN
        RETURN NEXT ROW('error'::text, call, 'would fail: ' || health.problem,
            coalesce(health.hint, 'See snowflake_health().'), health.error_code);
        RETURN;
    END IF;
    BEGIN
        PERFORM @extschema@.snowflake_make(newest, coalesce(job.datacenter, 0), coalesce(job.machine, 0), 0, job.layout);
    EXCEPTION WHEN data_exception THEN
        RETURN NEXT ROW('error'::text, call, 'would fail: ' || SQLERRM, 'Pass another node or layout.'::text, SQLSTATE);
        RETURN;
    END;

    RETURN QUERY
    SELECT DISTINCT CASE WHEN grantee = relowner THEN 'error' ELSE 'warning' END, call,
        format('would fail for %s, who may insert but not execute that function', pgsnowflake.snowflake_role(grantee)),
        'Have EXECUTE on it granted.', '42501'
    FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(coalesce(relacl, acldefault('r', relowner)) || attacl)
    WHERE oid = job.rel AND privilege_type = 'INSERT' AND NOT has_function_privilege(grantee,
        format('%s(%s)', '@extschema@.snowflake_next', concat_ws(', ',
            CASE WHEN job.machine IS NOT NULL THEN 'integer, integer' END,
            CASE WHEN job.layout::text <> 'default' THEN pg_typeof(job.layout) END)), 'EXECUTE');
    RETURN QUERY
    SELECT 'error', pg_describe_object('pg_class'::regclass, job.rel, job.attnum),
        format('holds %s, which is above the layout''s next ID', highest),
        (SELECT coalesce('These presets are above it: ' || string_agg(name, ', ') || '.',
                         'No preset is above it. Give a layout with an earlier epoch.')
         FROM pgsnowflake.snowflake_presets
         WHERE @extschema@.snowflake_max(newest, layout) >= highest AND layout_ends > now()), '22023'
    WHERE highest > @extschema@.snowflake_max(newest, job.layout);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_draw_findings(pgsnowflake.snowflake_adoption, bigint)
    IS 'internal: part of snowflake_adopt_check';

-- Logical replication carries no DDL, so the other side's columns stay as they are.
CREATE FUNCTION pgsnowflake.snowflake_replication_findings(job pgsnowflake.snowflake_adoption)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', format('publication %I', pubname),
        format('sends %s to subscribers whose integer columns would refuse new IDs', CASE count(*)
            WHEN 1 THEN min(relation)::regclass::text
            ELSE format('%s and %s more tables', min(relation)::regclass, count(*) - 1) END),
        'Make the columns bigint on every subscriber, and then pass subscribers_ready => true.', '55000'
    FROM pgsnowflake.snowflake_publications((job.retype).tables) JOIN pg_publication ON oid = publication
    WHERE NOT job.subscribers_ready GROUP BY pubname
    UNION ALL
    SELECT DISTINCT 'warning', format('subscription %I', subname), 'is binary, and would stop at an integer for a bigint',
        'Set binary = false until the publisher has been adopted too and this subscriber has caught up.', '55000'
    FROM pg_subscription_rel JOIN pg_subscription ON oid = srsubid WHERE subbinary AND srrelid = ANY ((job.retype).tables)
    UNION ALL
    SELECT 'warning', pg_describe_object(tableoid, oid, 0), 'has its rows on another server, where no column changes',
        'Make the column bigint there first.', '55000'
    FROM pg_class WHERE oid = ANY ((job.retype).tables) AND relkind = 'f'
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_replication_findings(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt_check';

-- What the change of type costs.
CREATE FUNCTION pgsnowflake.snowflake_cost_findings(retype pgsnowflake.snowflake_retype)
    RETURNS SETOF pgsnowflake.snowflake_finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'warning', pg_describe_object(pg_class.tableoid, oid, 0),
        format('has grants by %s, which will be recorded as the owner''s', grantor::regrole),
        'To keep their grantor, call it as a member of that role or as a superuser.', '0LP01'
    FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(relacl || attacl)
    WHERE oid = ANY (retype.views) AND CASE WHEN grantor <> relowner THEN NOT pgsnowflake.snowflake_can_become(grantor) END
    UNION ALL
    -- A rewrite locks the old and the new table, each with its indexes and its TOAST table.
    SELECT 'warning', 'setting max_locks_per_transaction', format('may leave no room for about %s locks', sum(locks)),
        'Raise it, or adoption may fail with "out of shared memory" and change nothing.', '53200'
    FROM pg_class, LATERAL (
        SELECT 4 + 3 * count(*) + CASE reltoastrelid WHEN 0 THEN 0 ELSE 5 END FROM pg_index WHERE indrelid = pg_class.oid
    ) AS needed (locks)
    WHERE oid = ANY (retype.tables || retype.views)
    HAVING sum(locks) > current_setting('max_locks_per_transaction')::bigint * current_setting('max_connections')::bigint
    UNION ALL (
        SELECT 'info', pg_describe_object(tableoid, oid, 0), format('will be %s: %s with its indexes',
                CASE relkind WHEN 'm' THEN 'refreshed' ELSE 'rewritten' END, pg_size_pretty(size)),
            'Clients wait meanwhile. Leave that much free space, and as much for WAL.', '00000'
        FROM pg_class, pg_total_relation_size(oid) AS size
        WHERE oid = ANY (retype.tables || retype.views) AND relkind IN ('r', 'm') AND relispopulated ORDER BY size DESC, 2)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_cost_findings(pgsnowflake.snowflake_retype)
    IS 'internal: part of snowflake_adopt_check';

-- The findings that are quick enough to be made again under the locks.
CREATE FUNCTION pgsnowflake.snowflake_quick_findings(job pgsnowflake.snowflake_adoption, highest bigint)
    RETURNS SETOF pgsnowflake.snowflake_finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_key_obstacles(pgsnowflake.snowflake_key_column(job.rel, job.col));
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_draw_findings(job, highest);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_obstacles(job.retype);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_fit_findings(job, least(coalesce(highest, 0), 1e18::bigint) + 1);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_replication_findings(job);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_quick_findings(pgsnowflake.snowflake_adoption, bigint)
    IS 'internal: part of snowflake_adopt_check';

CREATE FUNCTION pgsnowflake.snowflake_all_findings(request pgsnowflake.snowflake_request)
    RETURNS SETOF pgsnowflake.snowflake_finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job pgsnowflake.snowflake_adoption := pgsnowflake.snowflake_resolve(request);
    highest bigint;
BEGIN
    RETURN QUERY
    SELECT 'error', pg_describe_object(tableoid, oid, 0), format('belongs to %s', relowner::regrole),
        'Call it as that role.', '42501'
    FROM pg_class WHERE oid = job.rel AND NOT pg_has_role(relowner, 'USAGE') AND oid <> ALL ((job.retype).tables);
    BEGIN
        highest := pgsnowflake.snowflake_highest(job.rel, job.col);
    EXCEPTION WHEN insufficient_privilege THEN
        RETURN NEXT ROW('error'::text, pg_describe_object('pg_class'::regclass, job.rel, job.attnum),
            'cannot be read: ' || SQLERRM, 'Call it as an owner who may select from the table.'::text, SQLSTATE);
    END;
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_quick_findings(job, highest);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_rehearse(job.retype);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_sequence_findings(job);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_function_findings(job);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_cast_findings(job);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_name_findings(job);
    RETURN QUERY SELECT * FROM pgsnowflake.snowflake_cost_findings(job.retype);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_all_findings(pgsnowflake.snowflake_request)
    IS 'internal: part of snowflake_adopt_check';

-- Errors first, then warnings. No lock is left behind.
CREATE FUNCTION pgsnowflake.snowflake_findings(request pgsnowflake.snowflake_request)
    RETURNS SETOF pgsnowflake.snowflake_finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_adopt_check',
        num_nulls(request.rel, request.col, request.subscribers_ready), false);
    RETURN QUERY
    SELECT severity, object, problem, fix, code
    FROM unnest(pgsnowflake.snowflake_peek(request.rel,
        format('SELECT pgsnowflake.snowflake_all_findings(%L)', request))::pgsnowflake.snowflake_finding[]) WITH ORDINALITY
    ORDER BY array_position('{error,warning,info}', severity), ordinality;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_findings(pgsnowflake.snowflake_request)
    IS 'internal: the body of snowflake_adopt_check';

CREATE FUNCTION snowflake_adopt_check(rel regclass, col name, layout snowflake_layout DEFAULT NULL,
        datacenter integer DEFAULT NULL, machine integer DEFAULT NULL, subscribers_ready boolean DEFAULT false)
    RETURNS TABLE (severity text, object text, problem text, fix text)
BEGIN ATOMIC
    SELECT found.severity, found.object, found.problem, found.fix
    FROM pgsnowflake.snowflake_findings(ROW(rel, col, layout, datacenter, machine, subscribers_ready,
        pgsnowflake.snowflake_callers_path())::pgsnowflake.snowflake_request) AS found;
END;
COMMENT ON FUNCTION snowflake_adopt_check(regclass, name, snowflake_layout, integer, integer, boolean)
    IS 'what would stop snowflake_adopt, fail after it or deserves a look; changes nothing';
-- snowflake_adopt checks all that it can while it blocks nobody. Then it locks, checks again what may have changed
-- meanwhile, plans, and runs the plan.

CREATE FUNCTION pgsnowflake.snowflake_adopt_locks(job pgsnowflake.snowflake_adoption)
    RETURNS SETOF pgsnowflake.snowflake_lock STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pgsnowflake.snowflake_retype_locks(job.rel, job.retype)
    UNION ALL
    SELECT sequence, 'ACCESS EXCLUSIVE' FROM pgsnowflake.snowflake_old_sequences(job) WHERE dropped
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_adopt_locks(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt';

CREATE FUNCTION pgsnowflake.snowflake_adopt_statements(job pgsnowflake.snowflake_adoption) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgsnowflake.snowflake_default_statements(job)
    UNION ALL
    SELECT pgsnowflake.snowflake_retype_statements(job.retype)
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_adopt_statements(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt';

-- The key's highest value, if reading it takes no longer than the rest. Otherwise the check before the locks must do:
-- a value that arrived since is no worse than one that arrives just after them.
CREATE FUNCTION pgsnowflake.snowflake_highest_if_quick(job pgsnowflake.snowflake_adoption) RETURNS bigint
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN job.rel = ANY ((job.retype).tables) OR coalesce(sum(pg_relation_size(member)), 0) < 1e6
        THEN pgsnowflake.snowflake_highest(job.rel, job.col) END
    FROM pgsnowflake.snowflake_family(job.rel) AS member JOIN pg_attribute ON (attrelid, attname) = (member, job.col)
    WHERE NOT (SELECT pgsnowflake.snowflake_can_query(job.rel)) OR NOT EXISTS (
        SELECT FROM pg_index
        WHERE indrelid = member AND indkey[0] = attnum AND indisvalid AND indpred IS NULL
            AND pg_index_column_has_property(indexrelid, 1, 'orderable'))
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_highest_if_quick(pgsnowflake.snowflake_adoption)
    IS 'internal: part of snowflake_adopt';

CREATE FUNCTION pgsnowflake.snowflake_adopt_locked(request pgsnowflake.snowflake_request) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET default_tablespace = '' AS $$
DECLARE
    job pgsnowflake.snowflake_adoption := pgsnowflake.snowflake_resolve(request);
BEGIN
    PERFORM pgsnowflake.snowflake_refuse('adopt', job.rel, job.col,
        ARRAY(SELECT pgsnowflake.snowflake_quick_findings(job, pgsnowflake.snowflake_highest_if_quick(job))));
    PERFORM pgsnowflake.snowflake_pin_grants((job.retype).views);
    RETURN QUERY SELECT pgsnowflake.snowflake_run(ARRAY(SELECT pgsnowflake.snowflake_adopt_statements(job)), job.path);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_adopt_locked(pgsnowflake.snowflake_request)
    IS 'internal: part of snowflake_adopt';

CREATE FUNCTION pgsnowflake.snowflake_adopt_with(request pgsnowflake.snowflake_request, dry_run boolean)
    RETURNS SETOF text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    job pgsnowflake.snowflake_adoption;
    job_now text := format('pgsnowflake.snowflake_resolve(%L)', request);
    findings pgsnowflake.snowflake_finding[];
    finding pgsnowflake.snowflake_finding;
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_adopt',
        num_nulls(request.rel, request.col, request.subscribers_ready, dry_run), NOT dry_run);
    job := pgsnowflake.snowflake_resolve(request);
    PERFORM pgsnowflake.snowflake_check_owner(job.rel);
    IF job.new_default IS NULL AND (job.retype).tables = '{}' THEN
        RETURN;
    END IF;

    findings := ARRAY(SELECT pgsnowflake.snowflake_findings(request));
    PERFORM pgsnowflake.snowflake_refuse('adopt', job.rel, job.col, findings);
    FOR finding IN SELECT * FROM unnest(findings) WHERE severity = 'warning' LOOP
        RAISE WARNING USING MESSAGE = format('%s %s', finding.object, finding.problem), HINT = finding.fix;
    END LOOP;

    RETURN QUERY SELECT unnest(CASE WHEN dry_run
        THEN pgsnowflake.snowflake_peek(job.rel, format('SELECT pgsnowflake.snowflake_adopt_statements(%s)', job_now))
        ELSE pgsnowflake.snowflake_with_locks(job.rel,
            format('SELECT * FROM pgsnowflake.snowflake_adopt_locks(%s)', job_now),
            format('SELECT pgsnowflake.snowflake_adopt_locked(%L)', request)) END);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_adopt_with(pgsnowflake.snowflake_request, boolean)
    IS 'internal: the body of snowflake_adopt';

CREATE FUNCTION snowflake_adopt(rel regclass, col name, layout snowflake_layout DEFAULT NULL, dry_run boolean DEFAULT false,
        datacenter integer DEFAULT NULL, machine integer DEFAULT NULL, subscribers_ready boolean DEFAULT false)
    RETURNS SETOF text
BEGIN ATOMIC
    SELECT pgsnowflake.snowflake_adopt_with(ROW(rel, col, layout, datacenter, machine, subscribers_ready,
        pgsnowflake.snowflake_callers_path())::pgsnowflake.snowflake_request, dry_run);
END;
COMMENT ON FUNCTION snowflake_adopt(regclass, name, snowflake_layout, boolean, integer, integer, boolean)
    IS 'moves a column to Snowflake IDs; returns the statements';
-- The first number for an identity that takes over a column from IDs of this layout.
--
-- Rows may have been deleted, so it is above every ID drawn so far. But where the column holds only the small numbers
-- that it was adopted with, it follows those.
CREATE FUNCTION pgsnowflake.snowflake_identity_start(key pg_catalog.pg_attribute, layout snowflake_layout) RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    newest timestamptz := clock_timestamp() + coalesce((SELECT id_lead FROM pgsnowflake.snowflake_draw_state(layout)), '0');
    highest bigint := pgsnowflake.snowflake_highest(key.attrelid, key.attname);
BEGIN
    IF (highest <= pgsnowflake.snowflake_last_small_key(layout)) IS NOT TRUE
        AND newest < @extschema@.snowflake_layout_end(layout)
    THEN
        highest := greatest(highest, @extschema@.snowflake_max(newest, layout));
    END IF;
    RETURN greatest(highest, 0) + 1;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_identity_start(pg_catalog.pg_attribute, snowflake_layout)
    IS 'internal: part of snowflake_revert';

-- An identity does not reach children, nor partitions before PostgreSQL 17, and rows may be inserted there. So they get
-- a default from its sequence, which unlike an identity needs a privilege.
CREATE FUNCTION pgsnowflake.snowflake_child_statements(key pg_catalog.pg_attribute) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH child AS (
        SELECT attrelid, coalesce(relacl, acldefault('r', relowner)) AS relacl, seqrelid::regclass AS sequence
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid, pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE attrelid IN (SELECT pgsnowflake.snowflake_family(key.attrelid)) AND attname = key.attname
            AND attidentity = '' AND (classid, refclassid, deptype) = ('pg_class'::regclass, 'pg_class'::regclass, 'i')
            AND (refobjid, refobjsubid) = (key.attrelid, key.attnum)
    )
    SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I SET DEFAULT pg_catalog.nextval(%L);',
        attrelid::regclass, key.attname, sequence)
    FROM child
    UNION
    SELECT format('GRANT USAGE ON SEQUENCE %s TO %s;', sequence, pgsnowflake.snowflake_role(grantee))
    FROM child JOIN pg_attribute USING (attrelid), aclexplode(relacl || attacl)
    WHERE privilege_type = 'INSERT' AND grantee <> (SELECT relowner FROM pg_class WHERE oid = key.attrelid)
    ORDER BY 1
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_child_statements(pg_catalog.pg_attribute)
    IS 'internal: part of snowflake_revert';

-- An identity cannot be of a domain, so a snowflake_serial changes its type.
CREATE FUNCTION pgsnowflake.snowflake_revert_reach(rel regclass, col name) RETURNS pgsnowflake.snowflake_retype
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgsnowflake.snowflake_reach(array_agg(attrelid), array_agg(attnum))
    FROM pgsnowflake.snowflake_family(rel) AS member JOIN pg_attribute ON attrelid = member
    WHERE attname = col AND atttypid <> 'int8'::regtype
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_revert_reach(regclass, name) IS 'internal: part of snowflake_revert';

CREATE FUNCTION pgsnowflake.snowflake_revert_locked(rel regclass, col name, path text) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET default_tablespace = '' AS $$
DECLARE
    key pg_attribute := pgsnowflake.snowflake_key_column(rel, col);
    retype pgsnowflake.snowflake_retype := pgsnowflake.snowflake_revert_reach(rel, col);
    old record := pgsnowflake.snowflake_column_default(key);
BEGIN
    PERFORM pgsnowflake.snowflake_refuse('revert', rel, col,
        ARRAY(SELECT pgsnowflake.snowflake_key_obstacles(key)) || ARRAY(SELECT pgsnowflake.snowflake_obstacles(retype)));
    IF key.attidentity <> '' THEN
        RETURN;
    ELSIF old.layout IS NULL THEN
        PERFORM pgsnowflake.snowflake_need_layout(key);
    END IF;

    PERFORM pgsnowflake.snowflake_pin_grants(retype.views);
    RETURN QUERY SELECT pgsnowflake.snowflake_run(
        format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT, ALTER COLUMN %2$I SET NOT NULL;', rel, col)
        || ARRAY(SELECT pgsnowflake.snowflake_retype_statements(retype))
        || format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED BY DEFAULT AS IDENTITY (START WITH %s);', rel, col,
            pgsnowflake.snowflake_identity_start(key, old.layout)), path);
    RETURN QUERY SELECT pgsnowflake.snowflake_run(ARRAY(SELECT pgsnowflake.snowflake_child_statements(key)), path);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_revert_locked(regclass, name, text) IS 'internal: part of snowflake_revert';

CREATE FUNCTION pgsnowflake.snowflake_revert_with(rel regclass, col name, path text) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_revert', num_nulls(rel, col), true);
    PERFORM pgsnowflake.snowflake_key_column(rel, col), pgsnowflake.snowflake_check_owner(rel);
    RETURN QUERY SELECT unnest(pgsnowflake.snowflake_with_locks(rel,
        format('SELECT * FROM pgsnowflake.snowflake_retype_locks(%s, pgsnowflake.snowflake_revert_reach(%1$s, %L))',
            rel::oid, col),
        format('SELECT pgsnowflake.snowflake_revert_locked(%s, %L, %L)', rel::oid, col, path)));
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_revert_with(regclass, name, text) IS 'internal: the body of snowflake_revert';

CREATE FUNCTION snowflake_revert(rel regclass, col name) RETURNS SETOF text
BEGIN ATOMIC
    SELECT pgsnowflake.snowflake_revert_with(rel, col, pgsnowflake.snowflake_callers_path());
END;
COMMENT ON FUNCTION snowflake_revert(regclass, name)
    IS 'makes a column of Snowflake IDs a bigint identity that continues above them; returns the statements';
CREATE FUNCTION snowflake_ticket(seq regclass) RETURNS bigint
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION snowflake_ticket(regclass) IS 'the next number of a sequence, from shared memory';

CREATE FUNCTION pgsnowflake.snowflake_ticket_range_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_ticket_range_support(internal) IS 'internal: planner support';

-- A set of one row, since PostgreSQL would otherwise expand (f()).* into one call for each column. It is unsafe in
-- parallel because it takes a transaction ID.
CREATE FUNCTION snowflake_ticket_range(seq regclass, count bigint) RETURNS TABLE (first bigint, last bigint, step bigint)
    VOLATILE PARALLEL UNSAFE ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME'
    SUPPORT pgsnowflake.snowflake_ticket_range_support;  -- noqa: PRS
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

CREATE TABLE pgsnowflake.snowflake_counters (
    key text COLLATE "C",
    field text COLLATE "C",
    value bigint NOT NULL,
    PRIMARY KEY (key, field)
);
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_counters'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_counters IS 'the counters of snowflake_incr';

-- A key longer than 300 characters is stored as its start and its SHA-256, which no shorter key can equal.
CREATE TABLE pgsnowflake.snowflake_once_entries (
    scope text COLLATE "C",
    key text COLLATE "C",
    id bigint NOT NULL,
    PRIMARY KEY (scope, key)
);
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_once_entries'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_once_entries IS 'the IDs that snowflake_once has given';

CREATE FUNCTION pgsnowflake.snowflake_check_text(name text, value text, longest integer) RETURNS void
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
COMMENT ON FUNCTION pgsnowflake.snowflake_check_text(text, text, integer) IS 'internal: refuses a null or overlong argument';

CREATE FUNCTION pgsnowflake.snowflake_incr_again(key text, field text, by bigint) RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_incr_again(text, text, bigint)
    IS 'internal: adds to a counter that this transaction has written; otherwise null';

CREATE FUNCTION snowflake_incr(key text, field text DEFAULT '', by bigint DEFAULT 1) RETURNS bigint
    LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    total pg_catalog.int8;
BEGIN
    IF (pg_catalog.octet_length(key) OPERATOR(pg_catalog.<=) 1000
        AND pg_catalog.octet_length(field) OPERATOR(pg_catalog.<=) 1000 AND $3 IS NOT NULL) IS NOT TRUE
    THEN
        PERFORM pgsnowflake.snowflake_check_text('key', key, 1000), pgsnowflake.snowflake_check_text('field', field, 1000);
        RAISE null_value_not_allowed USING MESSAGE = 'by cannot be null';
    END IF;
    total := pgsnowflake.snowflake_incr_again($1, $2, $3);
    IF total IS NULL THEN
        INSERT INTO pgsnowflake.snowflake_counters AS counter VALUES ($1, $2, $3)
            ON CONFLICT (key, field) DO UPDATE SET value = counter.value OPERATOR(pg_catalog.+) excluded.value
            RETURNING value INTO total;
    END IF;
    RETURN total;
END
$$;
COMMENT ON FUNCTION snowflake_incr(text, text, bigint) IS 'adds to a gapless, transactional counter; returns its new value';

-- The hash is of the key in UTF-8, so that entries can move to a database of another encoding. A key that has no such
-- form is hashed as it is, after a byte that UTF-8 never holds.
CREATE FUNCTION pgsnowflake.snowflake_shorten_key(key text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes bytea;
BEGIN
    BEGIN
        bytes := convert_to(key, 'UTF8');
    EXCEPTION WHEN character_not_in_repertoire OR untranslatable_character OR undefined_function THEN
        bytes := decode('ff', 'hex') || convert_to(key, getdatabaseencoding());
    END;
    RETURN left(key, 300) || encode(sha256(bytes), 'hex');
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_shorten_key(text) IS 'internal: part of snowflake_once';

CREATE FUNCTION snowflake_once(scope text, key text) RETURNS bigint
    LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    given pg_catalog.int8;
BEGIN
    IF (pg_catalog.octet_length(scope) OPERATOR(pg_catalog.<=) 1000
        AND pg_catalog.octet_length(key) OPERATOR(pg_catalog.<=) 300) IS NOT TRUE
    THEN
        PERFORM pgsnowflake.snowflake_check_text('scope', scope, 1000),
            pgsnowflake.snowflake_check_text('key', key, 1048576);
        IF pg_catalog.length(key) OPERATOR(pg_catalog.>) 300 THEN
            key := pgsnowflake.snowflake_shorten_key(key);
        END IF;
    END IF;
    -- The insert waits for a racing caller. Above READ COMMITTED it fails with 40001 if that caller's row is
    -- not visible. The loop repeats only if the entry is purged between the two statements.
    FOR attempt IN 1..100 LOOP
        INSERT INTO pgsnowflake.snowflake_once_entries VALUES ($1, $2, @extschema@.snowflake_next())
            ON CONFLICT DO NOTHING RETURNING id INTO given;
        IF NOT FOUND THEN
            SELECT id INTO given FROM pgsnowflake.snowflake_once_entries
                WHERE scope OPERATOR(pg_catalog.=) $1 COLLATE pg_catalog."C"
                    AND key OPERATOR(pg_catalog.=) $2 COLLATE pg_catalog."C";
        END IF;
        IF FOUND THEN
            RETURN given;
        END IF;
    END LOOP;
    RAISE serialization_failure USING MESSAGE = 'could not read or add the entry',
        HINT = 'Check for a policy or trigger on pgsnowflake.snowflake_once_entries that hides it.';
END
$$;
COMMENT ON FUNCTION snowflake_once(text, text) IS 'a new ID the first time, and the same ID from then on';

CREATE FUNCTION snowflake_once_purge(older_than interval) RETURNS bigint STRICT
BEGIN ATOMIC
    WITH purged AS (
        DELETE FROM pgsnowflake.snowflake_once_entries WHERE id < snowflake_min(pg_catalog.now() - older_than) RETURNING id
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
CREATE TABLE pgsnowflake.snowflake_keys (
    name text COLLATE "C" PRIMARY KEY,
    secret bytea NOT NULL
);
-- Keeps secrets out of pg_statistic.
ALTER TABLE pgsnowflake.snowflake_keys ALTER secret SET STATISTICS 0;
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_keys'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_keys IS 'the secret keys of snowflake_encrypt; a lost key cannot be replaced';

CREATE FUNCTION pgsnowflake.snowflake_random_secret() RETURNS bytea
    VOLATILE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_random_secret() IS 'internal: 16 bytes from the system''s random source';

CREATE FUNCTION snowflake_create_key(name text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_check_text('name', name, 255);
    INSERT INTO pgsnowflake.snowflake_keys VALUES ($1, pgsnowflake.snowflake_random_secret()) ON CONFLICT DO NOTHING;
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
-- Lets COPY insert in batches under these defaults. src/server/planner/copy.rs explains how.

-- No SQL can call this, since none can make its argument. The cost keeps it from being copied by inlining.
CREATE FUNCTION pgsnowflake.snowflake_in_copy(internal) RETURNS internal
    STABLE STRICT PARALLEL RESTRICTED COST 100 LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_in_copy(internal) IS 'internal: calls a generator for a row of COPY';

CREATE FUNCTION pgsnowflake.snowflake_copy_support(internal) RETURNS internal
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_copy_support(internal) IS 'internal: planner support';

ALTER FUNCTION snowflake_next() SUPPORT pgsnowflake.snowflake_copy_support;  -- noqa: PRS
ALTER FUNCTION snowflake_next(snowflake_layout) SUPPORT pgsnowflake.snowflake_copy_support;
ALTER FUNCTION snowflake_next(integer, integer) SUPPORT pgsnowflake.snowflake_copy_support;
ALTER FUNCTION snowflake_next(integer, integer, snowflake_layout) SUPPORT pgsnowflake.snowflake_copy_support;
ALTER FUNCTION snowflake_ticket(regclass) SUPPORT pgsnowflake.snowflake_copy_support;
ALTER FUNCTION snowflake_uuid4() SUPPORT pgsnowflake.snowflake_copy_support;
ALTER FUNCTION snowflake_uuid7() SUPPORT pgsnowflake.snowflake_copy_support;
-- The registry's state. Its one rule: a node's ends never falls below the time of an ID that was made under it, and its
-- next lease starts no earlier.

-- A token is kept as its SHA-256, so the table holds no secret and any role may read or dump it.
CREATE TABLE pgsnowflake.snowflake_nodes (
    datacenter integer,
    machine integer,
    pool text COLLATE "C" NOT NULL,
    longest interval NOT NULL,
    holder text,
    token_hash bytea UNIQUE,
    starts timestamptz,
    ends timestamptz NOT NULL DEFAULT '-infinity',
    -- Until then, a grant that the registry has lost may cover this node.
    held_back timestamptz NOT NULL DEFAULT '-infinity',
    changed timestamptz NOT NULL DEFAULT '-infinity',
    -- Its place in the line since a recovery, ahead of those that have none.
    lot uuid,
    PRIMARY KEY (datacenter, machine)
);
CREATE INDEX snowflake_nodes_line ON pgsnowflake.snowflake_nodes (pool, lot, ends, datacenter, machine);
CREATE INDEX snowflake_nodes_changed ON pgsnowflake.snowflake_nodes (changed);
SELECT pg_catalog.pg_extension_config_dump('pgsnowflake.snowflake_nodes'::pg_catalog.regclass, '');
COMMENT ON TABLE pgsnowflake.snowflake_nodes IS 'the nodes that this database can lease, each with its latest lease';

CREATE VIEW pgsnowflake.snowflake_leases AS
    SELECT pool, datacenter, machine, holder, starts, CASE WHEN pg_catalog.isfinite(ends) THEN ends END AS ends,
        ends > pg_catalog.clock_timestamp() AS held, held_back > pg_catalog.clock_timestamp() AS held_back
    FROM pgsnowflake.snowflake_nodes;
COMMENT ON VIEW pgsnowflake.snowflake_leases IS 'one row for each node that this database can lease';

CREATE FUNCTION pgsnowflake.snowflake_whole_ms(at timestamptz) RETURNS timestamptz
    STABLE RETURN pg_catalog.date_trunc('milliseconds'::text, at, 'UTC'::text);
COMMENT ON FUNCTION pgsnowflake.snowflake_whole_ms(timestamptz) IS 'internal: a time, cut to the millisecond';

-- A duration in whole milliseconds, with no days that daylight saving could stretch. Null stands for the longest.
CREATE FUNCTION pgsnowflake.snowflake_duration(duration interval, longest interval) RETURNS interval
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF duration NOT BETWEEN '1 s' AND longest THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('a lease of %s is out of range: it must be from 1 second to %s', duration, longest);
    END IF;
    RETURN make_interval(secs => trunc(extract(epoch FROM coalesce(duration, longest)), 3));
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_duration(interval, interval) IS 'internal: part of the registry';

CREATE FUNCTION pgsnowflake.snowflake_check_pool(pool text) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pgsnowflake.snowflake_nodes AS node WHERE node.pool = $1) THEN
        PERFORM pgsnowflake.snowflake_check_text('pool', pool, 255);
        RAISE undefined_object USING MESSAGE = format('there is no pool named "%s"', pool),
            HINT = 'Names are case-sensitive, and spaces count. snowflake_add_nodes makes a pool.';
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_check_pool(text) IS 'internal: refuses a pool that does not exist';

-- What a server asks before each lease or renewal: one row for each range of machines in its pool. Each node has its own
-- longest lease, and they differ only if one was changed by hand.
CREATE FUNCTION pgsnowflake.snowflake_survey(pool text)
    RETURNS TABLE (schema text, clock timestamptz, longest_ms integer, datacenter integer, first integer, last integer)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_check_pool(pool);
    schema := extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_snowflake';
    RETURN QUERY
    SELECT schema, clock_timestamp(), (extract(epoch FROM min(min(longest)) OVER ()) * 1000)::integer,
        nodes.datacenter, min(machine), max(machine)
    FROM (
        SELECT node.datacenter, machine, longest, machine - row_number() OVER (ORDER BY node.datacenter, machine) AS number
        FROM pgsnowflake.snowflake_nodes AS node WHERE node.pool = $1
    ) AS nodes GROUP BY nodes.datacenter, number;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_survey(text) IS 'internal: what a server needs to know of its pool';

CREATE FUNCTION snowflake_add_nodes(pool text, datacenter integer, first_machine integer, last_machine integer,
        longest interval DEFAULT NULL)
    RETURNS integer LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    own interval;
    other pgsnowflake.snowflake_nodes;
    added integer;
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_add_nodes', num_nulls(datacenter, first_machine, last_machine),
        true), pgsnowflake.snowflake_check_text('pool', pool, 255);
    IF pool = '' OR pool <> btrim(pool) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('pool name "%s" is empty, or has spaces around it', pool);
    ELSIF datacenter < 0 OR first_machine < 0 OR last_machine < first_machine THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'cannot add machines %s to %s of datacenter %s: the numbers must be from 0 and in order',
            first_machine, last_machine, datacenter);
    ELSIF last_machine - first_machine >= 65536 THEN
        RAISE program_limit_exceeded USING MESSAGE = 'cannot add more than 65536 nodes in one call';
    ELSIF NOT has_table_privilege('pgsnowflake.snowflake_nodes', 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be owner of the database to add nodes';
    END IF;
    -- Calls take turns, and leases go on meanwhile.
    LOCK TABLE pgsnowflake.snowflake_nodes IN SHARE UPDATE EXCLUSIVE MODE;
    PERFORM pgsnowflake.snowflake_recover();

    SELECT min(node.longest) INTO own FROM pgsnowflake.snowflake_nodes AS node WHERE node.pool = pool;
    longest := pgsnowflake.snowflake_duration(coalesce(longest, own, '1 hour'), '24 hours');
    SELECT * INTO other FROM pgsnowflake.snowflake_nodes AS node
    WHERE node.datacenter = datacenter AND machine BETWEEN first_machine AND last_machine AND node.pool <> pool LIMIT 1;
    IF FOUND THEN
        RAISE duplicate_object USING MESSAGE = format('datacenter %s, machine %s is in pool "%s" already',
            datacenter, other.machine, other.pool);
    ELSIF longest <> own THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the longest lease of pool "%s" is %s', pool, own),
            HINT = 'Leave it out, or first change it in pgsnowflake.snowflake_nodes.';
    END IF;

    INSERT INTO pgsnowflake.snowflake_nodes (datacenter, machine, pool, longest)
    SELECT datacenter, generate_series(first_machine, last_machine), pool, longest ON CONFLICT DO NOTHING;
    GET DIAGNOSTICS added = ROW_COUNT;
    -- The table's trigger took those rows for a restore.
    INSERT INTO pgsnowflake.snowflake_sentinel VALUES (true) ON CONFLICT DO NOTHING;
    PERFORM pgsnowflake.snowflake_doubt_new_nodes(pool) WHERE added > 0;

    IF (SELECT count(*) FROM pgsnowflake.snowflake_survey(pool)) > 256 THEN
        RAISE program_limit_exceeded USING MESSAGE = format('pool "%s" cannot have more than 256 machine ranges', pool);
    END IF;
    RETURN added;
END
$$;
COMMENT ON FUNCTION snowflake_add_nodes(text, integer, integer, integer, interval)
    IS 'lets a pool lease these nodes; returns how many are new';
-- A registry that fails over or is restored may have lost its latest changes. It keeps every node that those can have
-- leased from being leased again until such a lease would be over.

-- A crash, a promotion, a base backup and a dump all leave this empty.
CREATE UNLOGGED TABLE pgsnowflake.snowflake_sentinel (present boolean PRIMARY KEY);
COMMENT ON TABLE pgsnowflake.snowflake_sentinel IS 'internal: has a row while the registry can have lost no lease';

-- How far a registry's successor may be behind it, by the clock, in what it remembers.
CREATE FUNCTION pgsnowflake.snowflake_margin(longest interval) RETURNS interval
    IMMUTABLE
    RETURN pg_catalog.date_trunc('second'::text, greatest(longest OPERATOR(pg_catalog./) 10::float8, '5 s'::interval));
COMMENT ON FUNCTION pgsnowflake.snowflake_margin(interval) IS 'internal: part of the registry';

-- Must come before any other change.
--
-- What was lost came after the last change that is left. So it may have renewed any lease that was current then, and
-- granted the free nodes in their order. Half of those are held back, since a pool with none would stop every holder.
--
-- Nothing here can tell if an earlier successor of the same state has leased from the other half, and been lost too.
-- That half draws lots, so that the two are at least not bound to pick the same nodes.
CREATE FUNCTION pgsnowflake.snowflake_recover() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz;
    last_change timestamptz;
    latest timestamptz;
BEGIN
    -- An empty table may be waiting for a restore.
    IF EXISTS (TABLE pgsnowflake.snowflake_sentinel) OR NOT EXISTS (TABLE pgsnowflake.snowflake_nodes) THEN
        RETURN;
    END IF;
    -- Other callers wait here until the first has committed.
    INSERT INTO pgsnowflake.snowflake_sentinel VALUES (true) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT pgsnowflake.snowflake_whole_ms(clock_timestamp()), max(changed) INTO now, last_change
    FROM pgsnowflake.snowflake_nodes;
    -- A clock that is behind the last change must not shorten the hold, nor revive a token.
    latest := greatest(now, last_change);

    UPDATE pgsnowflake.snowflake_nodes AS node
    SET token_hash = CASE WHEN ends > latest THEN token_hash END, changed = latest,
        held_back = greatest(held_back, until), ends = greatest(ends, until),
        lot = CASE WHEN until IS NULL AND ends <= latest THEN gen_random_uuid() END
    FROM (
        SELECT datacenter, machine, CASE
            WHEN token_hash IS NOT NULL AND ends > least(now, last_change) - pgsnowflake.snowflake_margin(longest)
                OR ends <= latest
                    AND row_number() OVER (line ORDER BY lot, ends, datacenter, machine) * 2 <= count(*) OVER line
            THEN latest + longest + pgsnowflake.snowflake_margin(longest) END
        FROM pgsnowflake.snowflake_nodes WINDOW line AS (PARTITION BY pool, ends <= latest)
    ) AS hold (datacenter, machine, until)
    WHERE (node.datacenter, node.machine) = (hold.datacenter, hold.machine);
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_recover() IS 'internal: holds back the nodes of leases that may have been lost';

CREATE FUNCTION pgsnowflake.snowflake_promoted_at() RETURNS timestamptz
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_promoted_at() IS 'internal: when this run began, if it may have been promoted';

-- A failover may have lost a call of snowflake_add_nodes, and the leases that followed it. So when nodes are added just
-- after one, half of those that have been added since are held back too, and one more for each older node that is free.
CREATE FUNCTION pgsnowflake.snowflake_doubt_new_nodes(pool text) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pgsnowflake.snowflake_nodes AS node
    SET held_back = greatest(held_back, until), ends = greatest(ends, until), lot = NULL
    FROM (
        SELECT datacenter, machine, row_number() OVER (ORDER BY datacenter, machine) <= count(*) OVER () / 2 + (
                SELECT count(*) FROM pgsnowflake.snowflake_nodes
                WHERE pool = $1 AND changed > '-infinity' AND ends <= clock_timestamp()) AS is_next,
            pgsnowflake.snowflake_whole_ms(promoted) + longest + pgsnowflake.snowflake_margin(longest) AS until
        FROM pgsnowflake.snowflake_promoted_at() AS promoted, pgsnowflake.snowflake_nodes
        WHERE promoted IS NOT NULL AND pool = $1 AND changed = '-infinity'
    ) AS hold
    WHERE (node.datacenter, node.machine) = (hold.datacenter, hold.machine) AND is_next AND until > clock_timestamp()
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_doubt_new_nodes(text) IS 'internal: part of snowflake_add_nodes';

-- Rows that are loaded into a running registry come from a restore. And the terms that lost leases were granted under
-- must not change before they have been held back.
CREATE FUNCTION pgsnowflake.snowflake_watch_nodes() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        DELETE FROM pgsnowflake.snowflake_sentinel;
    ELSIF NOT EXISTS (TABLE pgsnowflake.snowflake_sentinel) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the registry may have lost leases, and has not yet recovered',
            HINT = 'First run SELECT pgsnowflake.snowflake_recover().';
    END IF;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_watch_nodes() IS 'internal: notices changes by hand to snowflake_nodes';

CREATE TRIGGER watch BEFORE INSERT OR UPDATE OF pool, longest ON pgsnowflake.snowflake_nodes
    EXECUTE FUNCTION pgsnowflake.snowflake_watch_nodes();
ALTER TABLE pgsnowflake.snowflake_nodes ENABLE ALWAYS TRIGGER watch;
-- Leasing, renewing and releasing. No caller may learn of a lease that can still roll back, so each is a procedure that
-- commits by itself. A procedure that commits can have neither SECURITY DEFINER nor a SET clause. So it qualifies every
-- name, and leaves the work to a function that runs as the database's owner.
--
-- The first COMMIT lets it choose READ COMMITTED. An error is raised only after the second, which keeps a recovery.

CREATE FUNCTION pgsnowflake.snowflake_in_transaction_block() RETURNS boolean
    VOLATILE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION pgsnowflake.snowflake_in_transaction_block() IS 'internal: whether BEGIN is in force';

CREATE FUNCTION pgsnowflake.snowflake_refuse_block(call text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgsnowflake.snowflake_in_transaction_block() THEN
        RAISE invalid_transaction_termination USING MESSAGE = format('%s cannot run inside a transaction block', call),
            DETAIL = 'It commits by itself.', HINT = 'Turn autocommit on, and send the CALL alone.';
    END IF;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_refuse_block(text) IS 'internal: part of the registry';

CREATE PROCEDURE snowflake_lease(pool text, holder text, duration interval DEFAULT NULL, INOUT token uuid DEFAULT NULL,
        INOUT datacenter integer DEFAULT NULL, INOUT machine integer DEFAULT NULL, INOUT starts timestamptz DEFAULT NULL,
        INOUT ends timestamptz DEFAULT NULL)
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_refuse_block('snowflake_lease'::pg_catalog.text);
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT * INTO token, datacenter, machine, starts, ends FROM pgsnowflake.snowflake_grant_node(pool, holder, duration);
    COMMIT;
    IF token IS NULL THEN
        RAISE EXCEPTION 'pool "%" has no free node', pool USING ERRCODE = 'program_limit_exceeded',
            HINT = 'Add nodes with snowflake_add_nodes. pgsnowflake.snowflake_leases shows when each will be free.';
    END IF;
END
$$;
COMMENT ON PROCEDURE snowflake_lease(text, text, interval, uuid, integer, integer, timestamptz, timestamptz)
    IS 'leases a node of a pool, for a range of the time inside IDs';

CREATE PROCEDURE snowflake_renew(token uuid, duration interval DEFAULT NULL, INOUT ends timestamptz DEFAULT NULL)
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_refuse_block('snowflake_renew'::pg_catalog.text);
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    ends := pgsnowflake.snowflake_extend_lease(token, duration);
    COMMIT;
    IF ends IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'the lease is lost',
            DETAIL = 'It has expired or was released, or this registry does not know its token.',
            HINT = 'What is left of its range may still be used. Take another with snowflake_lease.';
    END IF;
END
$$;
COMMENT ON PROCEDURE snowflake_renew(uuid, interval, timestamptz) IS 'moves the end of a lease on';

CREATE PROCEDURE snowflake_release(token uuid, newest timestamptz)
    LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pgsnowflake.snowflake_refuse_block('snowflake_release'::pg_catalog.text);
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM pgsnowflake.snowflake_cut_lease(token, newest);
    COMMIT;
END
$$;
COMMENT ON PROCEDURE snowflake_release(uuid, timestamptz) IS 'ends a lease just after the time of its last ID';

CREATE FUNCTION pgsnowflake.snowflake_may_lease(role name) RETURNS boolean
    STABLE
    RETURN pg_catalog.has_function_privilege(role,
        'snowflake_lease(text, text, interval, uuid, integer, integer, timestamptz, timestamptz)'::regprocedure::oid,
        'EXECUTE'::text);
COMMENT ON FUNCTION pgsnowflake.snowflake_may_lease(name) IS 'internal: part of the registry';

-- What each of the three does first. Gives the time.
--
-- Any role can call them, so that one GRANT on snowflake_lease is the whole right. A procedure that commits is not
-- under a definer, so its caller is the role that the connection has set, or else its user.
CREATE FUNCTION pgsnowflake.snowflake_enter_registry() RETURNS timestamptz
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz;
BEGIN
    IF NOT pgsnowflake.snowflake_may_lease(coalesce(nullif(current_setting('role'), 'none')::name, session_user)) THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for procedure snowflake_lease',
            HINT = 'The database''s owner can GRANT EXECUTE on it.';
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    PERFORM pgsnowflake.snowflake_recover();
    now := pgsnowflake.snowflake_whole_ms(clock_timestamp());
    -- Leases go by the clock as it is now, so a recovery must not go by one that was once ahead.
    IF (SELECT max(changed) FROM pgsnowflake.snowflake_nodes) > now + '5 s' THEN
        UPDATE pgsnowflake.snowflake_nodes SET changed = now WHERE (datacenter, machine) IN (
            SELECT datacenter, machine FROM pgsnowflake.snowflake_nodes WHERE changed > now FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN now;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_enter_registry() IS 'internal: part of the registry';

-- The node that has been free longest goes first, an order that snowflake_recover counts on. No row if none is free.
CREATE FUNCTION pgsnowflake.snowflake_grant_node(pool text, holder text, duration interval)
    RETURNS TABLE (token uuid, datacenter integer, machine integer, starts timestamptz, ends timestamptz)
    SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    now timestamptz := pgsnowflake.snowflake_enter_registry();
    secret uuid := gen_random_uuid();
BEGIN
    PERFORM pgsnowflake.snowflake_check_pool($1), pgsnowflake.snowflake_check_text('holder', $2, 1000);
    RETURN QUERY
    UPDATE pgsnowflake.snowflake_nodes
    SET holder = $2, token_hash = sha256(uuid_send(secret)), starts = now,
        ends = now + pgsnowflake.snowflake_duration(duration, longest), changed = now, lot = NULL
    WHERE (datacenter, machine) = (
        SELECT datacenter, machine FROM pgsnowflake.snowflake_nodes WHERE pool = $1 AND ends <= now
        ORDER BY lot, ends, datacenter, machine LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING secret, datacenter, machine, starts, ends;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_grant_node(text, text, interval) IS 'internal: the body of snowflake_lease';

-- It writes even if the end stays, so that its commit flushes whatever set that end. Null if the lease is lost.
CREATE FUNCTION pgsnowflake.snowflake_extend_lease(token uuid, duration interval) RETURNS timestamptz
    SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz := pgsnowflake.snowflake_enter_registry();
    new_end timestamptz;
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_renew', num_nulls(token), false);
    UPDATE pgsnowflake.snowflake_nodes
    SET ends = greatest(ends, now + pgsnowflake.snowflake_duration(duration, longest)), changed = now
    WHERE token_hash = sha256(uuid_send(token)) AND ends > now
    RETURNING ends INTO new_end;
    RETURN new_end;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_extend_lease(uuid, interval) IS 'internal: the body of snowflake_renew';

-- A lease that is lost already needs nothing.
CREATE FUNCTION pgsnowflake.snowflake_cut_lease(token uuid, newest timestamptz) RETURNS void
    SECURITY DEFINER LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    now timestamptz := pgsnowflake.snowflake_enter_registry();
BEGIN
    PERFORM pgsnowflake.snowflake_check_call('snowflake_release', num_nulls(token, newest), false);
    UPDATE pgsnowflake.snowflake_nodes
    SET ends = greatest(starts, held_back, least(ends, pgsnowflake.snowflake_whole_ms(least(newest, ends)) + '1 ms')),
        token_hash = NULL, changed = now
    WHERE token_hash = sha256(uuid_send(token));
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_cut_lease(uuid, timestamptz) IS 'internal: the body of snowflake_release';

-- As in privileges.sql, the database's owner gets what it must be able to restore or grant. The definers run as that
-- owner too, who can attach triggers to the tables.
ALTER TABLE pgsnowflake.snowflake_nodes OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_sentinel OWNER TO pg_database_owner;
ALTER VIEW pgsnowflake.snowflake_leases OWNER TO pg_database_owner;
ALTER FUNCTION pgsnowflake.snowflake_grant_node(text, text, interval) OWNER TO pg_database_owner;
ALTER FUNCTION pgsnowflake.snowflake_extend_lease(uuid, interval) OWNER TO pg_database_owner;
ALTER FUNCTION pgsnowflake.snowflake_cut_lease(uuid, timestamptz) OWNER TO pg_database_owner;
ALTER PROCEDURE snowflake_lease(text, text, interval, uuid, integer, integer, timestamptz, timestamptz)
    OWNER TO pg_database_owner;
SELECT pgsnowflake.snowflake_revoke_others(
    ARRAY['pgsnowflake.snowflake_nodes', 'pgsnowflake.snowflake_sentinel', 'pgsnowflake.snowflake_leases']::regclass[],
    ARRAY['snowflake_lease(text, text, interval, uuid, integer, integer, timestamptz, timestamptz)']::regprocedure[]);
GRANT SELECT ON pgsnowflake.snowflake_nodes, pgsnowflake.snowflake_leases TO PUBLIC;
-- Ownership, not a grant option: grants made under a grant option dump as SET SESSION AUTHORIZATION, which
-- only a superuser can restore. An upgrade script must therefore treat these five as a user's objects.
--
-- The owner changes first. Each REVOKE records the initial privileges, and a dump names any role in those.
ALTER FUNCTION snowflake_encrypt(bigint, text) OWNER TO pg_database_owner;
ALTER FUNCTION snowflake_decrypt(bigint, text) OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_counters OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_once_entries OWNER TO pg_database_owner;
ALTER TABLE pgsnowflake.snowflake_keys OWNER TO pg_database_owner;

-- ALTER DEFAULT PRIVILEGES often grants an application everything on new tables, sequences and functions.
-- That must not reach the extension's state, or the two functions that use its keys.
SELECT pgsnowflake.snowflake_revoke_others(
    ARRAY['pgsnowflake.snowflake_counters', 'pgsnowflake.snowflake_once_entries', 'pgsnowflake.snowflake_keys',
        'pgsnowflake.snowflake_mark']::regclass[],
    ARRAY['snowflake_encrypt(bigint, text)', 'snowflake_decrypt(bigint, text)']::regprocedure[]);

-- Default privileges may also withhold functions from PUBLIC, but whoever may call a documented function needs the
-- internal ones behind it.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT pg_catalog.format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', oid::regprocedure)
        FROM pg_catalog.pg_depend JOIN pg_catalog.pg_proc ON pg_proc.tableoid = classid AND oid = objid
        WHERE deptype = 'e'::pg_catalog."char"
            AND refobjid = (SELECT oid FROM pg_catalog.pg_extension WHERE extname = 'pg_snowflake'::name)
            AND pg_catalog.obj_description(oid, 'pg_proc'::name) ~ '^(internal|implementation|I/O)'::text
            AND NOT pg_catalog.has_function_privilege('public'::name, oid, 'EXECUTE'::text)
    LOOP
        EXECUTE statement;
    END LOOP;
END
$$;

-- A dump reads the mark, and a restore sets it with setval.
GRANT SELECT ON SEQUENCE pgsnowflake.snowflake_mark TO PUBLIC;
GRANT UPDATE ON SEQUENCE pgsnowflake.snowflake_mark TO pg_database_owner;
