-- What an adoption costs: rewrites, grantors and entries in the lock table.

CREATE OR REPLACE FUNCTION pgsnowflake.list_cost_findings(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT 'warning', pg_describe_object(pg_class.tableoid, oid, 0),
        format('has grants by %s, which will be recorded as the owner''s', grantor::regrole),
        'To keep their grantor, call it as a member of that role or as a superuser.', '0LP01'
    FROM pg_class JOIN pg_attribute ON attrelid = oid, aclexplode(relacl || attacl)
    WHERE oid = ANY (change.views) AND CASE WHEN grantor <> relowner THEN NOT pgsnowflake.can_set_role(grantor) END
    UNION ALL (
        SELECT 'info', pg_describe_object(pg_class.tableoid, oid, 0), format('will be %s: %s with its indexes',
                CASE WHEN relkind = 'm' THEN 'refreshed' WHEN rewrite_count = 1 THEN 'rewritten'
                    ELSE format('rewritten %s times, with its parents and for its own columns', rewrite_count) END,
                pg_size_pretty(size)),
            concat('Clients wait meanwhile. ', CASE WHEN size >= 10e6 AND relkind = 'r'
                    THEN 'They keep working if you CALL snowflake_adopt_concurrently instead. ' END,
                format('Leave %s of free space, and as much for WAL.', pg_size_pretty(size * 5 / 4))), '00000'
        FROM (
            -- One ALTER TABLE cannot change both a column of a parent and a column that only its child has.
            SELECT attrelid, count(DISTINCT CASE attinhcount WHEN 0 THEN attrelid ELSE (
                SELECT min(attrelid) FROM pgsnowflake.list_ancestor_columns(narrow.attrelid, pg_attribute.attname)
                WHERE attinhcount = 0) END)
            FROM unnest(change.tables, change.columns) AS narrow (attrelid, attnum)
                JOIN pg_attribute USING (attrelid, attnum)
            GROUP BY attrelid
            UNION ALL
            SELECT unnest(change.views), 1
        ) AS changed (oid, rewrite_count) JOIN pg_class USING (oid), pg_total_relation_size(oid) AS size
        WHERE relkind IN ('r', 'm') AND relispopulated ORDER BY size DESC, 2)
$$;

-- The number of objects that the adoption locks. A transaction keeps a lock on each relation that it opens or creates, and
-- on each object that it drops.
CREATE OR REPLACE FUNCTION pgsnowflake.estimate_lock_count(plan pgsnowflake.adoption_plan) RETURNS bigint
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH adopted AS MATERIALIZED (
        SELECT attrelid, attnum FROM pgsnowflake.list_adopted_columns(plan)
    ), dependent AS MATERIALIZED (
        SELECT classid, objid, count(DISTINCT refobjid) AS table_count
        FROM pgsnowflake.list_dependents((plan.type_change).tables, (plan.type_change).columns, NULL)
        GROUP BY classid, objid
    )
    SELECT sum(lock_count)::bigint FROM (
        -- The system catalogs and their indexes.
        SELECT 80
        UNION ALL
        -- A rewrite creates and drops a table with its two types and its TOAST table. A view is dropped with its types and
        -- its rule.
        SELECT 1 + (SELECT count(*) FROM pg_index WHERE indrelid = oid)
            + CASE WHEN oid NOT IN (SELECT unnest((plan.type_change).tables || (plan.type_change).views)) THEN 0
                ELSE CASE relkind WHEN 'r' THEN 3 WHEN 'v' THEN 5 WHEN 'm' THEN 8 ELSE 0 END
                    + CASE reltoastrelid WHEN 0 THEN 0 ELSE 4 END END
        FROM pg_class WHERE oid = ANY ((plan.type_change).views || ARRAY(SELECT attrelid FROM adopted)
            || ARRAY(SELECT pgsnowflake.list_linked_tables(plan.type_change)))
        UNION ALL
        -- Each default, sequence, index, policy or constraint is replaced. A foreign key is replaced with its triggers, once
        -- for each of its tables that changes.
        SELECT coalesce((
            SELECT CASE WHEN contype = 'f'
                THEN 1 + table_count * (1 + (SELECT count(*) FROM pg_trigger WHERE tgconstraint = objid))
                WHEN conindid <> 0 THEN 3 END
            FROM pg_constraint WHERE (tableoid, oid) = (classid, objid)), 1)
        FROM dependent WHERE classid <> 'pg_rewrite'::regclass
        UNION ALL
        SELECT CASE WHEN (attrelid, attnum) IN (SELECT * FROM unnest((plan.type_change).tables, (plan.type_change).columns))
            THEN 1 ELSE 2 END
        FROM adopted
    ) AS needed (lock_count)
$$;

-- The lock table is sized for max_locks_per_transaction entries per backend, as in NLOCKENTS. Before PostgreSQL 19 it
-- then grows into spare shared memory, to between 1.5 and 1.8 times that size. Failure is certain only well above the limit.
CREATE OR REPLACE FUNCTION pgsnowflake.list_lock_table_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN lock_count > max_count THEN 'error' ELSE 'warning' END, 'setting max_locks_per_transaction',
        format('reserves %s locks for all connections, and the adoption needs about %s', table_size, lock_count),
        format('Raise it to %s, first on each standby, and restart. Or adopt fewer keys in one call. '
            'Otherwise the call can fail with "out of shared memory", and change nothing.',
            ceil(1.25 * lock_count / backend_count)), '53200'
    FROM pgsnowflake.estimate_lock_count(plan) AS lock_count, (
        -- PostgreSQL 18 added autovacuum_worker_slots.
        SELECT 2 + sum(current_setting(name)::integer) + coalesce(current_setting('autovacuum_worker_slots', true),
            current_setting('autovacuum_max_workers'))::integer
        FROM unnest('{max_connections, max_worker_processes, max_wal_senders, max_prepared_transactions}'::text[]) AS name
    ) AS server (backend_count),
        LATERAL (SELECT backend_count * current_setting('max_locks_per_transaction')::integer) AS reserved (table_size),
        LATERAL (SELECT CASE WHEN current_setting('server_version_num')::integer < 190000 THEN 2 * table_size + 2000
            ELSE 1.5 * table_size END) AS certain (max_count)
    WHERE lock_count > table_size
$$;
