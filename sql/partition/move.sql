-- The queries that move rows out of the default partition, for src/ddl/partition.rs.

CREATE OR REPLACE FUNCTION pgsnowflake.has_default_rows(rel regclass, ids int8multirange) RETURNS boolean
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM unnest(ids) AS range
        WHERE pgsnowflake.has_key_between(rel, pgsnowflake.find_default_partition(rel), lower(range),
            upper(range) - 1))
$$;

-- Why a delete from the sources and an insert into rel would have other effects, or null.
CREATE OR REPLACE FUNCTION pgsnowflake.find_move_blocker(rel oid, sources oid[]) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('a foreign key of %s has an ON DELETE action', conrelid::regclass)
    FROM pg_constraint WHERE confrelid = ANY (sources) AND confdeltype IN ('c', 'n', 'd')
    UNION ALL
    SELECT format('%s would fire', pg_describe_object(tableoid, oid, 0))
    FROM pg_rewrite WHERE ev_class = rel AND ev_type IN ('3', '4') AND ev_enabled <> 'D'
    UNION ALL
    SELECT format('%s is a foreign table', oid::regclass) FROM pg_class WHERE oid = ANY (sources) AND relkind = 'f'
    UNION ALL
    -- Otherwise a subscriber gets one half of the move, or copies the new partition's rows a second time.
    SELECT format('publication %I does not send both inserts and deletes with publish_via_partition_root', pubname)
    FROM pg_publication
    WHERE oid IN (SELECT publication FROM pgsnowflake.list_publications(sources)) AND NOT (pubinsert AND pubdelete
        AND pubviaroot AND oid IN (SELECT publication FROM pgsnowflake.list_publications(ARRAY[rel])))
    LIMIT 1
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.reject_move(rel regclass, blocker text) RETURNS void
    STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('cannot move rows out of default partition %s: %s',
            pgsnowflake.find_default_partition(rel)::regclass, blocker),
        DETAIL = 'It contains rows that belong in a new partition.',
        HINT = 'Remove that cause for one transaction, or start the range after those rows.';
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.format_stored_columns(rel oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    FROM pg_attribute WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
$$;

-- The condition that a column's value is in these ranges.
CREATE OR REPLACE FUNCTION pgsnowflake.format_range_condition(col name, ids int8multirange) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%I OPERATOR(pg_catalog.>=) %L::bigint AND %1$I OPERATOR(pg_catalog.<) %3$L::bigint',
        col, lower(range), upper(range)), ' OR ')
    FROM unnest(ids) AS range
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.format_move_delete(rel regclass, ids int8multirange)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('DELETE FROM %s WHERE %s RETURNING %s', rel,
        pgsnowflake.format_range_condition((pgsnowflake.get_partition_key(rel)).attname, ids),
        pgsnowflake.format_stored_columns(rel)), relowner
    FROM pg_class WHERE oid = rel
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.format_move_insert(rel regclass) RETURNS TABLE (statement text, owner oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE pg_snowflake_moved_rows', rel,
        pgsnowflake.format_stored_columns(rel)), relowner
    FROM pg_class WHERE oid = rel
$$;

-- The statements that disable and restore the triggers of these tables, other than those of constraints.
CREATE OR REPLACE FUNCTION pgsnowflake.list_trigger_toggles(tables oid[]) RETURNS TABLE (disable text, enable text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgsnowflake.format_trigger_state(pg_trigger, true), pgsnowflake.format_trigger_state(pg_trigger, false)
    FROM pg_trigger WHERE tgrelid = ANY (tables) AND tgenabled <> 'D' AND (NOT tgisinternal OR tgconstraint = 0)
$$;
