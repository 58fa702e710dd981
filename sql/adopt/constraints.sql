-- Whether the tables that store a key would accept its new IDs.

-- snowflake_health, for callers who were granted snowflake_adopt alone.
CREATE OR REPLACE FUNCTION pgsnowflake.get_health(layout snowflake_layout)
    RETURNS TABLE (@HEALTH_COLUMNS@)
    VOLATILE PARALLEL RESTRICTED ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_health';

-- IDs that the new default could generate: two of the current tick, and one of a later one.
CREATE OR REPLACE FUNCTION pgsnowflake.make_sample_ids(key pgsnowflake.adoption_key) RETURNS bigint[]
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    health record;
    ids bigint[] := '{}';
BEGIN
    SELECT * INTO health FROM pgsnowflake.get_health(key.layout);
    FOR ordinal IN 0..2 LOOP
        ids := ids || @extschema@.snowflake_make(clock_timestamp() + make_interval(secs => ordinal / 2),
            coalesce(key.datacenter, health.datacenter, 0), coalesce(key.machine, health.machine, 0),
                ordinal % 2, key.layout);
    END LOOP;
    RETURN ids;
EXCEPTION WHEN data_exception THEN
    -- The layout has no sequence, or cannot hold the node or the time. list_generator_findings reports the node and the
    -- time.
    RETURN ids;
END
$$;

-- Evaluates a condition on a row of rel that has this value in one column and nulls in the rest. The rest are hidden
-- from the planner in subqueries. So the result is certain, and holds for any row, if the plan has none of them left.
CREATE OR REPLACE FUNCTION pgsnowflake.evaluate_condition(rel regclass, col smallint, value bigint, condition text,
        OUT is_accepted boolean, OUT is_certain boolean)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    query text := (
        SELECT format('SELECT (%s) IS NOT FALSE FROM (SELECT %s) AS %I', condition,
            string_agg(CASE WHEN attnum = col THEN format('%L::pg_catalog.int8 AS %I', value, attname)
                ELSE format('(SELECT (NULL::%s).%I) AS %2$I', rel, attname) END, ', '), min(relname))
        FROM pg_attribute JOIN pg_class ON oid = attrelid WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped);
    plan json;
BEGIN
    BEGIN
        plan := pgsnowflake.query_as_owner(rel, 'EXPLAIN (FORMAT JSON) ' || query);
        is_accepted := pgsnowflake.query_as_owner(rel, query);
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
        RAISE;
    WHEN OTHERS THEN
        -- An insert would fail too, unless this query is the cause: class 42, or a function that writes.
        is_accepted := left(SQLSTATE, 2) IN ('42', '25');
    END;
    is_certain := plan #> '{0, Plan, Plans}' IS NULL;
END
$$;

-- Printing it evaluates the immutable calls in the partition key.
CREATE OR REPLACE FUNCTION pgsnowflake.format_partition_constraint(rel oid, path text) RETURNS text
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pgsnowflake.query_as_owner(rel,
        format('SELECT pgsnowflake.call_with_path(%L, ''pg_get_partition_constraintdef'', %s)', path, rel))
    FROM pg_class WHERE oid = rel AND relispartition
$$;

-- What each column that holds the key must satisfy. An expression of an index or a generated column must be computable.
CREATE OR REPLACE FUNCTION pgsnowflake.list_conditions(tables oid[], columns smallint[], path text)
    RETURNS TABLE (object text, rel oid, col smallint, condition text, fix text)
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT DISTINCT pg_describe_object(classid, objid, objsubid), refobjid, refobjsubid::smallint,
        -- A partition's own condition applies only to the rows that go to it.
        format('NOT (%s) OR %s',
            coalesce(pgsnowflake.format_partition_constraint(refobjid, path), 'true'), condition),
        pgsnowflake.format_removal(classid, objid, objsubid, 'Then create one that allows IDs, if it is needed.')
    FROM pgsnowflake.list_dependents(tables, columns, NULL), LATERAL (
        SELECT pgsnowflake.call_with_path(path, 'pg_get_expr', conrelid, conbin) FROM pg_constraint
        WHERE (tableoid, oid) = (classid, objid) AND contype = 'c' AND conislocal
            -- PostgreSQL 18 added this column.
            AND to_jsonb(pg_constraint) -> 'conenforced' IS DISTINCT FROM 'false'
        UNION ALL
        SELECT format('CASE WHEN %s THEN pg_catalog.num_nulls(%s) IS NOT NULL END',
            coalesce(pgsnowflake.call_with_path(path, 'pg_get_expr', indrelid, indpred), 'true'),
            coalesce(pgsnowflake.call_with_path(path, 'pg_get_expr', indrelid, indexprs), '0'))
        FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE (pg_class.tableoid, oid) = (classid, objid) AND NOT relispartition AND num_nulls(indexprs, indpred) < 2
        UNION ALL
        SELECT format('pg_catalog.num_nulls((%s)::%s) IS NOT NULL',
            pgsnowflake.call_with_path(path, 'pg_get_expr', adrelid, adbin), format_type(atttypid, atttypmod))
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = refobjid AND attgenerated <> '' AND attinhcount = 0
            AND (classid, objid, objsubid) IN ((pg_attrdef.tableoid, oid, 0), ('pg_class'::regclass, adrelid, adnum))
    ) AS found (condition)
    UNION ALL
    SELECT format('domain %s of %s', atttypid::regtype, pg_describe_object('pg_class'::regclass, attrelid, attnum)),
        attrelid, attnum, format('pg_catalog.num_nulls(%I::%s) IS NOT NULL', attname, atttypid::regtype),
        pgsnowflake.format_type_fix(pg_attribute, 'int8', 'The domain''s constraints and default then no longer apply.')
    FROM unnest(tables, columns) AS key_column (attrelid, attnum) JOIN pg_attribute USING (attrelid, attnum)
    WHERE attlen = 8 AND attinhcount = 0 AND atttypid NOT IN ('int8'::regtype, '@extschema@.snowflake_serial'::regtype);
END
$$;

-- For each partition tree that is partitioned by one of the columns: that some partition accepts a row, and that one other
-- than a default partition does.
CREATE OR REPLACE FUNCTION pgsnowflake.list_partition_conditions(tables oid[], columns smallint[], path text)
    RETURNS TABLE (rel oid, col smallint, any_partition text, bounded_partition text)
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
    SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH partitioned (root, name) AS (
        SELECT DISTINCT pg_partition_root(attrelid), attname
        FROM unnest(tables, columns) AS key_column (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum)
            JOIN pg_depend ON (classid, objid, objsubid, deptype) = ('pg_class'::regclass, attrelid, attnum, 'i')
        WHERE attlen = 8
    )
    SELECT root::oid, attnum, string_agg(condition, ' OR '),
        string_agg(condition, ' OR ') FILTER (WHERE pg_get_expr(relpartbound, 0) <> 'DEFAULT')
    FROM partitioned
        JOIN pg_attribute ON (attrelid, attname) = (root, name),
        pgsnowflake.list_inheritors(root) AS member
        JOIN pg_class ON oid = member AND relkind <> 'p',
        coalesce(pgsnowflake.format_partition_constraint(member, path), 'true') AS condition
    GROUP BY root, attnum;
END
$$;

-- A condition that rejects the next old key as well is not caused by adoption, unless it is on the key itself and certain.
-- Nor does a call that sets no default cause a rejection, so it gets only warnings. old_key is then taken from the rows.
CREATE OR REPLACE FUNCTION pgsnowflake.list_constraint_findings(key pgsnowflake.adoption_key, old_key bigint)
    RETURNS SETOF pgsnowflake.finding LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ids bigint[];
    tables oid[] := key.key_tables;
    columns smallint[] := key.key_columns;
    path text := pgsnowflake.get_callers_search_path();
    requirement record;
    rejection record;
BEGIN
    FOR requirement IN
        -- Rows that are inserted into a parent never meet the conditions of its plain children.
        SELECT object, rel, col, condition, NOT EXISTS (
                SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhrelid = rel AND NOT relispartition
            ) AS is_enforced, 'rejects new IDs, such as %s' AS problem,
            coalesce(fix, 'Drop it, or change it to allow them.') AS fix
        FROM pgsnowflake.list_conditions(tables, columns, path)
        UNION ALL
        SELECT format('table %s', rel::regclass), rel, col, routing.*,
            'Add partitions for them, as snowflake_partition does for a range.'
        FROM pgsnowflake.list_partition_conditions(tables, columns, path), LATERAL (VALUES
            (any_partition, true, 'has no partition for new IDs, such as %s'),
            (bounded_partition, false, 'has only a default partition for new IDs, such as %s'))
                AS routing (condition, is_enforced)
        WHERE is_enforced OR routing.condition <> any_partition
        ORDER BY object, is_enforced DESC
    LOOP
        ids := coalesce(ids, pgsnowflake.make_sample_ids(key));
        SELECT id, is_certain INTO rejection
        FROM unnest(ids) AS id, pgsnowflake.evaluate_condition(requirement.rel, requirement.col, id, requirement.condition)
        WHERE NOT is_accepted LIMIT 1;
        CONTINUE WHEN NOT FOUND;
        IF key.new_default IS NULL AND NOT key.is_widened_only THEN
            old_key := coalesce((pgsnowflake.find_key_range(key.rel, key.col)).max_key + 1, old_key);
        END IF;
        IF rejection.is_certain AND (requirement.rel, requirement.col) = (key.rel::oid, key.attnum)
            OR (pgsnowflake.evaluate_condition(requirement.rel, requirement.col, old_key,
                requirement.condition)).is_accepted
        THEN
            RETURN NEXT ROW(
                CASE WHEN rejection.is_certain AND requirement.is_enforced AND key.new_default IS NOT NULL
                    THEN 'error' ELSE 'warning' END,
                requirement.object,
                format(requirement.problem, rejection.id)
                    || CASE WHEN rejection.is_certain THEN '' ELSE ', in some rows' END,
                requirement.fix, '23514'::text);
        END IF;
    END LOOP;
END
$$;
