-- Resolves the arguments of snowflake_adopt into a plan.

-- An inherited column is adopted by itself only if it has a generator, and no ancestor has one.
CREATE OR REPLACE FUNCTION pgsnowflake.inherits_generator(rel oid, col name) RETURNS boolean
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pgsnowflake.list_ancestor_columns(rel, col) WHERE pgsnowflake.has_generator(attrelid, attnum));
END
$$;

-- The keys among the named columns, of which the first is the main one.
--
-- A root is the main column or one with a generator, unless it gets its values from another column. A column that stores
-- a root's values needs no key of its own, but the main column always has one. The other columns are only widened. An
-- inherited one stands for its whole tree, so that naming many partitions yields one key.
CREATE OR REPLACE FUNCTION pgsnowflake.select_keys(tables regclass[], columns name[])
    RETURNS TABLE (rel oid, col name, is_widened_only boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH named AS MATERIALIZED (
        SELECT attrelid, attname, attnum, attinhcount, ordinal,
            pgsnowflake.has_foreign_key(attrelid, attnum) AS is_reference,
            ordinal = 1 OR pgsnowflake.has_generator(attrelid, attnum) AS is_candidate,
            attinhcount > 0 AND (NOT pgsnowflake.has_generator(attrelid, attnum) OR EXISTS (
                SELECT FROM pgsnowflake.list_ancestor_columns(attrelid, attname) AS ancestor
                WHERE (ancestor.attrelid, ancestor.attname) = (tables[1], columns[1])
                    OR pgsnowflake.has_generator(ancestor.attrelid, ancestor.attnum))) AS is_inherited
        FROM (
            SELECT attrelid, attname, min(ordinal)
            FROM unnest(tables, columns) WITH ORDINALITY AS given (attrelid, attname, ordinal) GROUP BY attrelid, attname
        ) AS given (relation, name, ordinal), pgsnowflake.get_key_column(relation, name)
    ), covered AS (
        SELECT stored.attrelid, stored.attnum FROM named, pgsnowflake.list_key_columns(attrelid, attnum) AS stored
        WHERE is_candidate AND NOT is_reference AND NOT is_inherited AND cardinality(tables) > 1
    ), classified AS (
        SELECT *, is_candidate AND NOT is_reference AND NOT is_inherited AS is_root,
            (attrelid, attnum) IN (TABLE covered) AS is_covered
        FROM named
    )
    SELECT CASE WHEN is_widened_only AND ordinal > 1 AND attinhcount > 0 THEN (
            SELECT min(ancestor.attrelid) FROM pgsnowflake.list_ancestor_columns(attrelid, attname) AS ancestor
            WHERE ancestor.attinhcount = 0)
        ELSE attrelid END, attname, bool_and(is_widened_only)
    FROM classified,
        LATERAL (SELECT NOT is_root AND (is_covered OR ordinal > 1 AND (is_reference OR NOT is_candidate)))
            AS role (is_widened_only)
    WHERE is_root OR NOT is_covered OR ordinal = 1 GROUP BY 1, 2 ORDER BY min(ordinal)
$$;

-- fallback_layout is for a column that has no layout, if none was requested.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_key(rel regclass, col name, is_widened_only boolean,
        requested_layout snowflake_layout, fallback_layout snowflake_layout, datacenter integer, machine integer)
    RETURNS pgsnowflake.adoption_key STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    attribute pg_attribute := pgsnowflake.get_key_column(rel, col);
    old record := pgsnowflake.describe_column(attribute.attrelid, attribute.attnum::integer);
    key pgsnowflake.adoption_key;
BEGIN
    SELECT rel, col, attribute.attnum, coalesce(requested_layout, old.layout, fallback_layout), requested_layout,
        CASE WHEN machine IS NULL THEN old.datacenter ELSE coalesce(datacenter, 0) END,
        coalesce(machine, old.machine), NULL, array_agg(attrelid), array_agg(attnum), is_widened_only
    INTO key FROM pgsnowflake.list_key_columns(attribute.attrelid, attribute.attnum);

    IF is_widened_only OR old.generates_ids AND (requested_layout IS NULL OR requested_layout::text = old.layout::text)
        AND (key.datacenter, key.machine) IS NOT DISTINCT FROM (old.datacenter, old.machine)
    THEN
        RETURN key;
    ELSIF old.generates_ids AND coalesce(requested_layout, old.layout) IS NULL THEN
        PERFORM pgsnowflake.reject_unknown_layout(attribute);
    END IF;
    key.new_default := format('%s%s)', left('@extschema@.snowflake_next()'::regprocedure::text, -1),
        concat_ws(', ', key.datacenter || ', ' || key.machine,
            CASE WHEN key.layout::text <> 'default' THEN format('%L::%s', key.layout, pg_typeof(key.layout)) END));
    RETURN key;
END
$$;

-- tables and columns are parallel arrays that start with the main column.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_adoption(tables regclass[], columns name[], requested_layout snowflake_layout,
        datacenter integer, machine integer, subscribers_ready boolean)
    RETURNS pgsnowflake.adoption_plan STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    main pg_attribute := pgsnowflake.get_key_column(tables[1], columns[1]);
    main_layout @extschema@.snowflake_layout := (pgsnowflake.describe_column(main.attrelid, main.attnum)).layout;
    keys pgsnowflake.adoption_key[];
    plan pgsnowflake.adoption_plan;
BEGIN
    IF datacenter IS NOT NULL AND machine IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = format('datacenter %s was given without a machine', datacenter);
    END IF;
    keys := ARRAY(
        SELECT pgsnowflake.plan_key(rel, col, is_widened_only, requested_layout,
            coalesce(CASE WHEN is_widened_only THEN main_layout END, 'default'), datacenter, machine)
        FROM pgsnowflake.select_keys(tables, columns));

    SELECT keys, array_agg(attrelid), array_agg(attnum),
        pgsnowflake.plan_type_change(array_agg(attrelid) FILTER (WHERE attlen < 8),
            array_agg(attnum) FILTER (WHERE attlen < 8)),
        subscribers_ready
    INTO plan FROM (
        SELECT attrelid, stored.attnum,
            (SELECT attlen FROM pg_attribute AS a WHERE (a.attrelid, a.attnum) = (stored.attrelid, stored.attnum))
        FROM unnest(keys) WITH ORDINALITY AS key,
            unnest(key.key_tables, key.key_columns) WITH ORDINALITY AS stored (attrelid, attnum)
        GROUP BY attrelid, stored.attnum ORDER BY min(ARRAY[key.ordinality, stored.ordinality])
    ) AS stored;
    RETURN plan;
END
$$;

-- The tables that the caller must own, and that are locked with their children: the main column's, and those whose named
-- column changes.
CREATE OR REPLACE FUNCTION pgsnowflake.list_key_tables(plan pgsnowflake.adoption_plan) RETURNS SETOF oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel::oid FROM unnest(plan.keys) WITH ORDINALITY
    WHERE ordinality = 1 OR new_default IS NOT NULL OR rel IN (SELECT unnest((plan.type_change).tables))
    GROUP BY rel ORDER BY min(ordinality)
$$;
