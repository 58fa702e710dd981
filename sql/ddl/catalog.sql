-- What the DDL operations read about a table and its key.

-- A table and all of its partitions and children, each after its parent. Unlike pg_partition_tree, it locks none.
CREATE OR REPLACE FUNCTION pgsnowflake.list_inheritors(rel oid) RETURNS SETOF oid
    STABLE STRICT ROWS 2 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    level oid[] := ARRAY[rel];
BEGIN
    WHILE level <> '{}' LOOP
        RETURN QUERY SELECT unnest(level);
        level := ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (level) ORDER BY 1);
    END LOOP;
END
$$;

-- The TOAST tables of these. Autovacuum works on one without a lock on its table.
CREATE OR REPLACE FUNCTION pgsnowflake.list_toast_tables(tables oid[]) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT reltoastrelid FROM pg_class WHERE oid = ANY (tables) AND reltoastrelid <> 0
$$;

-- The publications that send changes of any of these tables. Unlike pg_publication_tables, it opens no other table.
CREATE OR REPLACE FUNCTION pgsnowflake.list_publications(tables oid[]) RETURNS TABLE (publication oid, relation oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH logged (relation) AS (
        SELECT oid FROM pg_class WHERE oid = ANY (tables) AND relpersistence = 'p' AND EXISTS (TABLE pg_publication)
    ), listed AS (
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
    )
    -- A publication of all tables lists the tables that it excludes, since PostgreSQL 19.
    SELECT oid, relation FROM pg_publication, logged WHERE puballtables <> ((oid, relation) IN (TABLE listed))
$$;

-- A column's maximum, which no policy hides from the table's owner.
CREATE OR REPLACE FUNCTION pgsnowflake.scan_max_value(rel oid, col integer, min_value bigint, max_value bigint)
    RETURNS bigint
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_scan_highest';

-- Whether a query by the table's owner sees all of its rows.
CREATE OR REPLACE FUNCTION pgsnowflake.can_owner_read_all_rows(rel oid) RETURNS boolean
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT (relrowsecurity AND relforcerowsecurity) AND has_schema_privilege(relowner, relnamespace, 'USAGE')
        AND has_table_privilege(relowner, oid, 'SELECT')
    FROM pg_class WHERE oid = rel
$$;

-- A column's maximum between two bounds, in a table and its children.
CREATE OR REPLACE FUNCTION pgsnowflake.find_max_value(rel regclass, col name,
        min_value bigint DEFAULT '-9223372036854775808', max_value bigint DEFAULT 9223372036854775807)
    RETURNS bigint STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
BEGIN
    IF pgsnowflake.can_owner_read_all_rows(rel) THEN
        RETURN pgsnowflake.query_as_owner(rel, format('SELECT pg_catalog.max(%I) FROM %s WHERE %1$I OPERATOR(pg_catalog.>=) '
            '%3$L::bigint AND %1$I OPERATOR(pg_catalog.<=) %4$L::bigint', col, rel, min_value, max_value));
    END IF;
    RETURN max(pgsnowflake.scan_max_value(member, attnum, min_value, max_value))
    FROM pgsnowflake.list_inheritors(rel) AS member
        JOIN pg_class ON oid = member AND relkind = 'r'
        JOIN pg_attribute ON (attrelid, attname) = (member, col);
END
$$;

-- The layout is that of the column's default, of its parent table's column, or of the key that it references. The rest
-- describes the default, or else the type's: whether it is a call of snowflake_next, and the node if that is constant.
CREATE OR REPLACE FUNCTION pgsnowflake.describe_column(rel oid, col integer,
        OUT layout snowflake_layout, OUT generates_ids boolean, OUT datacenter integer, OUT machine integer)
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_describe_column';

CREATE OR REPLACE FUNCTION pgsnowflake.reject_unknown_layout(key pg_catalog.pg_attribute) RETURNS void
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('cannot determine the layout of column %I of %s', key.attname, key.attrelid::regclass),
        DETAIL = 'It has no default that calls snowflake_next with a constant layout, and references no key that has.',
        HINT = 'Set its default to snowflake_next(<layout>), or pass layout => <layout> if the call accepts it.';
END
$$;

-- The largest number that is a key from before adoption, and not an ID.
CREATE OR REPLACE FUNCTION pgsnowflake.get_max_legacy_key(layout snowflake_layout) RETURNS bigint
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_get_max_legacy_key';

-- The identifiers in a name or a function body, in lower case.
CREATE OR REPLACE FUNCTION pgsnowflake.tokenize(text text) RETURNS text[]
    IMMUTABLE STRICT
    RETURN pg_catalog.array_remove(
        pg_catalog.regexp_split_to_array(pg_catalog.lower(text COLLATE "C"), '[^[:alnum:]_]+'::text), ''::text);
