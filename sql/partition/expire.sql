-- The queries of src/ddl/expire.rs.

-- A partition's name records the date that snowflake_partition created it for. If the layout puts all of its range
-- before that date, the partition was created for another layout: the default has since been dropped and replaced, or
-- the caller has passed the wrong layout. Two days allow for any difference of time zones.
CREATE OR REPLACE FUNCTION pgsnowflake.check_partition_names(rel regclass, layout snowflake_layout, last_expired_id bigint)
    RETURNS void STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mismatch record;
BEGIN
    SELECT partition::regclass, end_time INTO mismatch
    FROM pgsnowflake.list_partition_ranges(rel) JOIN pg_class ON oid = partition,
        @extschema@.snowflake_time(greatest(least(upper(ids), last_expired_id), 0), layout) AS end_time
    WHERE upper(ids) - 1::numeric <= last_expired_id AND to_char(end_time + '2 days', 'YYYY_MM_DD')
        < (regexp_match(relname, '^.*_p(2[0-9]{3}(_[01][0-9](_[0-3][0-9])?)?)(_[0-9]+)*$'))[1] COLLATE "C"
    ORDER BY ids LIMIT 1;
    IF FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('partition %s was not created for layout %s, in which its range ends at %s',
                mismatch.partition, layout, mismatch.end_time),
            DETAIL = 'The date in its name is later, so its rows may be newer than the layout says.',
            HINT = 'Use the layout that it was created for. If the name is wrong, rename the partition.';
    END IF;
END
$$;

-- The partitions whose every possible ID is from before the time, oldest first. Two kinds are retained. A row with a legacy
-- key may have been written just before the key was adopted. A partition that is being detached is one that someone means to
-- keep, and FINALIZE would wait for every older snapshot while clients wait for it.
--
-- A partition that is to be dropped is detached first only if a foreign key references the table, so that DETACH checks
-- that no row references the partition. Detaching gives a partition its own triggers on the tables that it references,
-- which a drop must then lock exclusively. So a plain drop needs fewer locks.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_expiry(rel regclass, before timestamptz, keep_table boolean,
        requested_layout snowflake_layout, OUT expired oid[], OUT retained oid[], OUT must_detach boolean)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    layout @extschema@.snowflake_layout := pgsnowflake.get_partition_layout(rel, requested_layout);
    last_expired_id bigint := pgsnowflake.snowflake_last_id(before, false, layout);
    max_legacy_key bigint := pgsnowflake.get_max_legacy_key(layout);
BEGIN
    PERFORM pgsnowflake.check_partition_names(rel, layout, last_expired_id);
    SELECT array_agg(partition) FILTER (WHERE NOT is_retained), array_agg(partition) FILTER (WHERE is_retained)
    INTO expired, retained
    FROM (
        SELECT partition, CASE WHEN is_detaching THEN true WHEN lower(ids) > max_legacy_key THEN false
            ELSE pgsnowflake.has_key_between(rel, partition, coalesce(lower(ids), '-9223372036854775808'),
                least(upper(ids) - 1, max_legacy_key)) END AS is_retained
        FROM pgsnowflake.list_partition_ranges(rel) WHERE upper(ids) - 1::numeric <= last_expired_id ORDER BY ids
    ) AS old;
    PERFORM pgsnowflake.check_partition_count('expire', cardinality(expired), 'Expire up to an earlier time first.');
    must_detach := expired IS NOT NULL AND (keep_table OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = rel));
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_expiry_locks(rel oid, expired oid[], keep_table boolean, must_detach boolean)
    RETURNS SETOF pgsnowflake.relation_lock STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel, 'AccessExclusiveLock'
    UNION ALL
    SELECT pgsnowflake.list_inheritors(partition), 'AccessExclusiveLock' FROM unnest(expired) AS partition
    UNION ALL
    SELECT oid, 'AccessExclusiveLock' FROM pgsnowflake.find_default_partition(rel) AS oid WHERE oid IS NOT NULL
    UNION ALL
    SELECT relation, CASE WHEN is_referenced AND keep_table THEN 'ShareRowExclusiveLock' ELSE 'AccessExclusiveLock' END
    FROM pgsnowflake.list_foreign_key_tables(ARRAY[rel]) WHERE must_detach
    UNION ALL
    SELECT pgsnowflake.list_inheritors(confrelid), 'AccessExclusiveLock'
    FROM pgsnowflake.list_expiring_foreign_keys(expired || ARRAY(SELECT pg_partition_ancestors(rel)::oid)) WHERE must_detach
    UNION ALL
    -- Only those in use, since a drop that conflicts on another is quick to retry.
    SELECT toast, 'ShareUpdateExclusiveLock' FROM pgsnowflake.list_toast_tables(expired) AS toast
    WHERE NOT keep_table AND toast IN (SELECT relation FROM pg_locks WHERE pid <> pg_backend_pid())
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.format_detach(rel regclass, partition regclass) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s DETACH PARTITION %s', rel, partition)
$$;

-- The statements that follow a partition's DETACH. Without the policy of snowflake_partition, forced row security would make
-- its owner's export of it empty. Other roles see no row.
CREATE OR REPLACE FUNCTION pgsnowflake.list_detached_table_statements(detached regclass) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT statement
    FROM (
        SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', detached, conname)
        FROM pgsnowflake.list_expiring_foreign_keys(ARRAY[detached])
        UNION ALL
        SELECT format('DROP POLICY %I ON %s', polname, detached)
        FROM pg_policy WHERE polrelid = detached AND polname = 'pg_snowflake'
        UNION ALL
        SELECT disable FROM pgsnowflake.list_row_security_toggles(ARRAY[detached])
        WHERE NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = detached AND polname <> 'pg_snowflake')
    ) AS listed (statement) JOIN pg_class ON oid = detached
    WHERE pg_has_role(relowner, 'USAGE')
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.format_drop_table(rel oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('DROP %sTABLE %s', CASE relkind WHEN 'f' THEN 'FOREIGN ' END, oid::regclass) FROM pg_class WHERE oid = rel
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.warn_of_retained_partition(rel regclass, partition regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = partition) THEN
        RAISE WARNING USING MESSAGE = format('%s was not expired: its DETACH CONCURRENTLY has not finished', partition),
            HINT = format('If that was interrupted, run %s FINALIZE, and then drop the table or keep it.',
                pgsnowflake.format_detach(rel, partition));
    ELSE
        RAISE WARNING USING
            MESSAGE = format('%s was not expired: it contains legacy keys, whose age is not known', partition),
            HINT = 'A legacy key is one from before snowflake_adopt. Drop it manually.';
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION snowflake_expire(rel regclass, before timestamptz, keep_table boolean DEFAULT false,
        layout snowflake_layout DEFAULT NULL)
    RETURNS SETOF text LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_expire_wrapper';
COMMENT ON FUNCTION snowflake_expire(regclass, timestamptz, boolean, snowflake_layout)
    IS 'drops or detaches the partitions that lie wholly before a time; returns their names';
