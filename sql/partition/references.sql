-- The foreign keys of rows that expire together, for src/ddl/expire.rs.

-- For each foreign key from rel to itself, its constraint on each of these partitions, and the query that replaces the check
-- of DETACH. That check would count references from the other expiring partitions, and no order avoids them all.
--
-- The query runs once they are all detached. A unique key includes the partition key, so a row references a partition if
-- the matching column is in its range, and no column of the foreign key is null.
CREATE OR REPLACE FUNCTION pgsnowflake.list_self_references(rel regclass, partitions oid[])
    RETURNS TABLE (partition_constraint oid, check_query text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT (SELECT oid FROM pg_constraint WHERE conparentid = self.oid AND confrelid = partition),
        format('SELECT pgsnowflake.reject_referenced_partition(%s::pg_catalog.oid, %s::pg_catalog.oid) FROM %s'
            ' WHERE %s AND pg_catalog.num_nulls(%s) OPERATOR(pg_catalog.=) 0 LIMIT 1', partition, self.oid, rel,
            pgsnowflake.format_range_condition(attname,
                int8multirange(int8range(coalesce(lower(ids), '-9223372036854775808'), upper(ids)))),
            (SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (conkey)))
    FROM pg_constraint AS self
        JOIN pg_partitioned_table ON partrelid = rel
        JOIN pg_attribute ON (attrelid, attnum) = (rel, conkey[array_position(confkey, partattrs[0])]),
        pgsnowflake.list_partition_ranges(rel)
    WHERE (conrelid, confrelid, conparentid) = (rel, rel, 0) AND partition = ANY (partitions) ORDER BY ids
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.reject_referenced_partition(partition regclass, foreign_key oid) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    violated pg_constraint := (SELECT pg_constraint FROM pg_constraint WHERE oid = foreign_key);
BEGIN
    RAISE foreign_key_violation USING CONSTRAINT = violated.conname,
        MESSAGE = format('cannot expire partition %s: foreign key %I references it', partition, violated.conname),
        DETAIL = format('The referencing row of %s is in a partition that does not expire.', violated.conrelid::regclass);
END
$$;

-- A query on a partitioned table omits a partition that is being detached, so no check would find its references, and
-- FINALIZE would keep its foreign keys as valid.
CREATE OR REPLACE FUNCTION pgsnowflake.check_pending_detaches(rel regclass) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pending pg_inherits := (
        SELECT pg_inherits FROM pgsnowflake.list_foreign_key_tables(ARRAY[rel]) JOIN pg_inherits ON inhrelid = relation
        WHERE inhdetachpending AND NOT is_referenced LIMIT 1);
BEGIN
    IF pending IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot expire partitions of %s: %s references it, and is being detached', rel,
                pending.inhrelid::regclass),
            HINT = format('If that was interrupted, run %s FINALIZE.',
                pgsnowflake.format_detach(pending.inhparent, pending.inhrelid));
    END IF;
END
$$;

-- The foreign keys of these tables to those whose own partitions can expire. A detached table that kept one would
-- prevent that.
CREATE OR REPLACE FUNCTION pgsnowflake.list_expiring_foreign_keys(tables oid[]) RETURNS SETOF pg_catalog.pg_constraint
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_constraint
    WHERE conrelid = ANY (tables) AND contype = 'f' AND conparentid = 0 AND EXISTS (
        SELECT FROM pgsnowflake.list_inheritors(confrelid) AS member JOIN pg_partitioned_table ON partrelid = member
        WHERE pgsnowflake.find_partition_key(partrelid) IS DISTINCT FROM NULL)
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.report_dropped_foreign_keys(detached regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dropped pg_constraint;
BEGIN
    FOR dropped IN SELECT * FROM pgsnowflake.list_expiring_foreign_keys(ARRAY[detached]) ORDER BY conname LOOP
        RAISE NOTICE USING MESSAGE = format('dropping foreign key %I of detached table %s', dropped.conname, detached),
            DETAIL = format('It would keep the partitions of %s from expiring.', dropped.confrelid::regclass),
            HINT = format('To restore it, run ALTER TABLE %s ADD %s.', detached, pg_get_constraintdef(dropped.oid));
    END LOOP;
END
$$;
