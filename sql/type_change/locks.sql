-- The locks of a type change.

-- All that a change of keys in key_tables locks, in the order that clients are most likely to use: the outermost view first,
-- then the other tables by descending OID, then the first of key_tables. A partition follows its parent. Last come TOAST
-- tables, and what a refresh reads.
CREATE OR REPLACE FUNCTION pgsnowflake.list_type_change_locks(key_tables oid[], change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.relation_lock STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT relation, CASE kind WHEN 4 THEN 'ShareUpdateExclusiveLock' WHEN 5 THEN 'AccessShareLock'
        ELSE 'AccessExclusiveLock' END
    FROM (
        SELECT view, 1, -ordinal, 0 FROM unnest(change.views) WITH ORDINALITY AS listed (view, ordinal)
        UNION ALL
        SELECT relation, CASE root WHEN key_tables[1] THEN 3 ELSE 2 END, -root::bigint, (relation <> root)::integer
        FROM (
            SELECT pgsnowflake.list_linked_tables(change)
            UNION SELECT pgsnowflake.list_inheritors(unnest(key_tables))
            UNION SELECT polrelid FROM pg_policy WHERE oid = ANY (change.policies)
            UNION SELECT tgrelid FROM pg_trigger WHERE oid = ANY (change.triggers)
            EXCEPT SELECT unnest(change.views)
        ) AS tables (relation), coalesce(pg_partition_root(relation), relation) AS root
        UNION ALL
        SELECT pgsnowflake.list_toast_tables(change.tables || change.views), 4, 0, 0
        UNION
        SELECT source, 5, 0, 0 FROM pgsnowflake.list_refresh_sources(change.views)
    ) AS needed (relation, kind, ordinal, level)
    ORDER BY kind, ordinal, level, relation
$$;
