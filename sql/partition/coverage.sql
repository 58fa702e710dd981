-- Until when tables have partitions, for snowflake_list_columns. sql/adopt/columns.sql explains the settings.

-- Of the given columns, and those that reference them, transitively, those by whose ranges a table or a partition of it is
-- partitioned. `end_time` is the first time from now on whose IDs have no partition other than a default one.
CREATE OR REPLACE FUNCTION pgsnowflake.list_partition_ends(tables oid[], columns smallint[], layouts snowflake_layout[])
    RETURNS TABLE (rel oid, attnum smallint, layout snowflake_layout, end_time timestamptz)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH RECURSIVE edge (source_rel, source_attnum, target_rel, target_attnum) AS MATERIALIZED (
        SELECT confrelid, unnest(confkey), conrelid, unnest(conkey)
        FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
    ), reached (rel, attnum, index) AS (
        SELECT * FROM unnest(tables, columns) WITH ORDINALITY
        UNION
        SELECT target_rel, target_attnum, index FROM reached JOIN edge ON (source_rel, source_attnum) = (rel, attnum)
    ), root AS MATERIALIZED (
        -- Printing a bound would fail if its domain has been dropped since the snapshot.
        SELECT DISTINCT ON (rel, attnum) rel, attnum, attname, layouts[index] AS layout
        FROM reached JOIN pg_partitioned_table ON partrelid = rel JOIN pg_attribute USING (attnum)
            JOIN pg_type ON pg_type.oid = atttypid
        WHERE attrelid = rel AND typoutput = 'int8out'::regproc AND format_type(atttypid, NULL) <> '???'
        ORDER BY rel, attnum, (tables[index], columns[index]) <> (rel, attnum), index
    ), range_key (node, key_name) AS MATERIALIZED (
        SELECT partrelid, attname
        FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
        WHERE partstrat = 'r' AND partnatts = 1
    ), child (parent, node, bound) AS MATERIALIZED (
        SELECT inhparent, oid, relpartbound FROM pg_inherits JOIN pg_class ON oid = inhrelid
        WHERE relkind IN ('r', 'p', 'f') AND relispartition AND NOT inhdetachpending
    ), tree (rel, attnum, attname, parent, node, ids) AS (
        -- `ids` is what the node's bound and those of its ancestors allow. It is null in a default partition by the column.
        SELECT rel, attnum, attname, 0::oid, rel, int8range(NULL, NULL) FROM root
        UNION ALL
        SELECT rel, attnum, attname, child.parent, child.node,
            CASE WHEN key_name = attname THEN ids * pgsnowflake.parse_partition_bound(bound) ELSE ids END
        FROM tree JOIN child ON child.parent = tree.node LEFT JOIN range_key ON range_key.node = tree.node
        WHERE ids IS NOT NULL
    ), uncovered AS (
        SELECT rel, attnum, range_agg(multirange(ids) - coalesce(covered, '{}')) AS gaps
        FROM tree JOIN range_key USING (node)
            LEFT JOIN (SELECT rel, attnum, parent, range_agg(ids) FROM tree GROUP BY rel, attnum, parent)
                AS children (rel, attnum, node, covered) USING (rel, attnum, node)
        WHERE key_name = attname GROUP BY rel, attnum
    )
    SELECT rel, attnum, layout,
        coalesce(@extschema@.snowflake_time(lower(gaps * int8multirange(int8range(
            @extschema@.snowflake_min(statement_timestamp(), layout),
            @extschema@.snowflake_max('infinity', layout)))), layout), 'infinity')
    FROM root JOIN uncovered USING (rel, attnum)
$$;
