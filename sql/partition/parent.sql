-- What snowflake_partition and snowflake_expire read about a partitioned table.

-- The one bigint column by whose ranges rel is partitioned, or null.
CREATE OR REPLACE FUNCTION pgsnowflake.find_partition_key(rel oid) RETURNS pg_catalog.pg_attribute
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_attribute
    FROM pg_partitioned_table
        JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
        JOIN pg_type ON pg_type.oid = atttypid
    WHERE partrelid = rel AND partstrat = 'r' AND partnatts = 1 AND typoutput = 'int8out'::regproc
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.get_partition_key(rel regclass) RETURNS pg_catalog.pg_attribute
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := pgsnowflake.find_partition_key(rel);
BEGIN
    IF key.attnum IS NULL THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not partitioned by range on one bigint column', rel),
            HINT = 'Create the table with PARTITION BY RANGE (id).';
    END IF;
    PERFORM pgsnowflake.check_table_owner(rel);
    RETURN key;
END
$$;

-- The partition key's layout, or else the one that is requested.
CREATE OR REPLACE FUNCTION pgsnowflake.get_partition_layout(rel regclass, requested_layout snowflake_layout)
    RETURNS snowflake_layout STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute := pgsnowflake.get_partition_key(rel);
    key_layout @extschema@.snowflake_layout := (pgsnowflake.describe_column(rel, key.attnum)).layout;
BEGIN
    IF key_layout::text <> requested_layout::text THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('layout %s contradicts column %I of %s, which has layout %s',
                requested_layout, key.attname, rel, key_layout),
            HINT = 'Omit the layout.';
    ELSIF coalesce(key_layout, requested_layout) IS NULL THEN
        PERFORM pgsnowflake.reject_unknown_layout(key);
    END IF;
    RETURN coalesce(key_layout, requested_layout);
END
$$;

-- The range of a partition by one bigint column, or null for a default partition. MINVALUE and MAXVALUE leave it open.
CREATE OR REPLACE FUNCTION pgsnowflake.parse_partition_bound(bound pg_catalog.pg_node_tree) RETURNS int8range
    STABLE STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- FOR VALUES FROM ('1') TO (MAXVALUE) has the bounds as tokens 4 and 6.
    tokens text[] := string_to_array(translate(pg_get_expr(bound, 0), '('')', ''), ' ');
BEGIN
    RETURN CASE WHEN tokens[1] <> 'DEFAULT'
        THEN int8range(nullif(tokens[4], 'MINVALUE')::bigint, nullif(tokens[6], 'MAXVALUE')::bigint) END;
END
$$;

-- The partitions other than the default one. `ordinal` numbers those whose settings new ones copy, latest first. One that
-- extends to MAXVALUE is a catch-all, so it comes last, and one that is being detached has no number.
CREATE OR REPLACE FUNCTION pgsnowflake.list_partition_ranges(rel oid)
    RETURNS TABLE (partition oid, ids int8range, is_detaching boolean, ordinal bigint)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid, ids, inhdetachpending,
        CASE WHEN NOT inhdetachpending THEN row_number() OVER (ORDER BY inhdetachpending, upper(ids) DESC NULLS LAST) END
    FROM pg_inherits JOIN pg_class ON oid = inhrelid, pgsnowflake.parse_partition_bound(relpartbound) AS ids
    WHERE inhparent = rel AND ids IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.find_default_partition(rel oid) RETURNS oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(partdefid, 0) FROM pg_partitioned_table WHERE partrelid = rel
$$;

-- Whether a partition of rel has a key between these bounds, which no other partition covers.
CREATE OR REPLACE FUNCTION pgsnowflake.has_key_between(rel regclass, partition oid, min_value bigint, max_value bigint)
    RETURNS boolean STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    -- The parent's owner may have no privilege on the partition itself.
    SELECT pgsnowflake.find_max_value(CASE WHEN pgsnowflake.can_owner_read_all_rows(rel) THEN rel::oid ELSE partition END,
        (pgsnowflake.get_partition_key(rel)).attname, min_value, max_value) IS NOT NULL
$$;

-- The other tables, with their partitions, that these tables reference, and those that reference these tables.
CREATE OR REPLACE FUNCTION pgsnowflake.list_foreign_key_tables(tables oid[])
    RETURNS TABLE (relation oid, is_referenced boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT member, is_referenced
    FROM (
        SELECT confrelid, true FROM pg_constraint WHERE conrelid = ANY (tables) AND contype = 'f'
        UNION
        SELECT conrelid, false FROM pg_constraint WHERE confrelid = ANY (tables)
    ) AS found (other, is_referenced), pgsnowflake.list_inheritors(other) WITH ORDINALITY AS inheritor (member, ordinal)
    ORDER BY is_referenced, other, ordinal
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.check_partition_count(verb text, partitions bigint, hint text) RETURNS void
    IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF partitions > 1000 THEN
        RAISE program_limit_exceeded USING HINT = hint,
            MESSAGE = format('cannot %s %s partitions in one call: the limit is 1000', verb, partitions);
    END IF;
END
$$;

-- A name for a new table in `schema`, which no relation or type has: the name of rel, with a suffix of up to 24 bytes.
CREATE OR REPLACE FUNCTION pgsnowflake.choose_partition_name(rel regclass, schema regnamespace, suffix text) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent pg_class := (SELECT pg_class FROM pg_class WHERE oid = rel);
    prefix text := parent.relname;
    candidate text;
    tag text := '';
    attempt_count integer := 1;
BEGIN
    -- The hash distinguishes names that are truncated alike.
    IF octet_length(prefix) > 39 THEN
        WHILE octet_length(prefix) > 32 LOOP
            prefix := left(prefix, -1);
        END LOOP;
        prefix := prefix || '_' || left(encode(sha256(textsend(parent.relname)), 'hex'), 6);
    END IF;
    LOOP
        candidate := format('%s.%I', schema, prefix || left(suffix, 63 - octet_length(prefix || tag)) || tag);
        EXIT WHEN to_regclass(candidate) IS NULL AND to_regtype(candidate) IS NULL;
        attempt_count := attempt_count + 1;
        tag := '_' || attempt_count;
    END LOOP;
    RETURN candidate;
END
$$;

-- The role to attach and detach the partitions of rel as, or null for the caller.
CREATE OR REPLACE FUNCTION pgsnowflake.find_partition_code_owner(rel oid) RETURNS oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT relowner FROM pg_class WHERE oid = rel AND pgsnowflake.has_user_code(ARRAY(
        SELECT pgsnowflake.list_inheritors(rel) UNION SELECT relation FROM pgsnowflake.list_foreign_key_tables(ARRAY[rel])))
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.reject_table_in_use(message text) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_in_use USING MESSAGE = message,
        HINT = 'If an argument is a subquery on the table, compute it in an earlier statement. Otherwise close the '
            'table''s cursors, or commit its changes, before the call.';
END
$$;
