-- What would block a type change, as far as the catalog shows.

-- Raises the errors among the findings, if there are any, with the code and the fix of the first.
CREATE OR REPLACE FUNCTION pgsnowflake.raise_errors(verb text, rel regclass, col name,
        findings pgsnowflake.finding[])
    RETURNS void STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    errors pgsnowflake.finding[] := ARRAY(SELECT each FROM unnest(findings) AS each WHERE severity = 'error');
BEGIN
    IF cardinality(errors) > 0 THEN
        RAISE USING ERRCODE = errors[1].code, HINT = errors[1].fix,
            MESSAGE = format('cannot %s column %I of %s: %s%s', verb, col, rel,
                (SELECT string_agg(object || ' ' || problem, '; ') FROM unnest(errors[:10])),
                CASE WHEN cardinality(errors) > 10 THEN format('; and %s more', cardinality(errors) - 10) END);
    END IF;
END
$$;

-- The objects that neither PostgreSQL nor the statements of a type change can preserve. The fix is null if the object must
-- be removed.
CREATE OR REPLACE FUNCTION pgsnowflake.list_blocking_objects(change pgsnowflake.type_change)
    RETURNS TABLE (class oid, object oid, subobject integer, problem text, fix text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH dependent AS MATERIALIZED (
        SELECT *, refobjid IN (SELECT unnest(change.tables)) AS of_column
        FROM pgsnowflake.list_dependents(change.tables, change.columns, change.views)
    ), recreated (class, object) AS MATERIALIZED (
        SELECT 'pg_class'::regclass::oid, unnest(change.views)
        UNION ALL SELECT 'pg_policy'::regclass, unnest(change.policies)
        UNION ALL SELECT 'pg_trigger'::regclass, unnest(change.triggers)
    ), view_order AS MATERIALIZED (
        SELECT jsonb_object_agg(view, ordinal) FROM unnest(change.views) WITH ORDINALITY AS listed (view, ordinal)
    ), unsupported (classid, objid, objsubid, problem) AS (
        SELECT classid, objid, objsubid,
            format('uses %s', pg_describe_object(refclassid, refobjid, CASE WHEN of_column THEN refobjsubid ELSE 0 END))
        FROM dependent WHERE NOT CASE classid
            -- An index or a sequence, but not a generated column.
            WHEN 'pg_class'::regclass THEN objsubid = 0
            WHEN 'pg_attrdef'::regclass THEN
                (SELECT (adrelid, adnum) = (refobjid, refobjsubid) FROM pg_attrdef WHERE oid = objid)
            WHEN 'pg_constraint'::regclass THEN of_column
            ELSE classid = 'pg_statistic_ext'::regclass END
        UNION ALL
        SELECT classid, objid, objsubid, format('uses the row type of %s', rel::regclass)
        FROM pgsnowflake.list_row_type_users(change.tables)
        UNION ALL
        -- Such as a foreign key to an index that only includes the column, or a rule with ON CONFLICT ON CONSTRAINT.
        SELECT classid, objid, objsubid, format('uses %s, which will be recreated', pg_describe_object(class, object, 0))
        FROM pgsnowflake.list_recreated_indexes(change),
            LATERAL (VALUES ('pg_class'::regclass::oid, index), ('pg_constraint'::regclass, owning_constraint))
                AS used (class, object),
            LATERAL (SELECT * FROM pg_depend WHERE (refclassid, refobjid, deptype) = (class, object, 'n') OFFSET 0) AS link
        WHERE (classid, objid) NOT IN (SELECT classid, objid FROM dependent)
    )
    SELECT *, NULL FROM unsupported
    WHERE (classid, objid) NOT IN (TABLE recreated)
        AND coalesce(pgsnowflake.find_view(classid, objid), 0) NOT IN (SELECT unnest(change.views))
    UNION
    SELECT class, object, 0, format('belongs to %s', pg_describe_object(refclassid, refobjid, 0)), (
            SELECT format('ALTER EXTENSION %I DROP %s %s; -- Add it again afterwards.', extname, upper(type COLLATE "C"),
                identity)
            FROM pg_extension, pg_identify_object(class, object, 0) WHERE oid = refobjid AND deptype = 'e')
    FROM recreated, LATERAL (SELECT * FROM pg_depend WHERE (classid, objid) = (class, object) OFFSET 0) AS link
    WHERE deptype IN ('e', 'x')
    UNION
    SELECT class, object, 0, 'has a security label', NULL
    FROM recreated JOIN pg_seclabel ON (classoid, objoid) = (class, object)
    UNION
    SELECT pg_class.tableoid, pg_class.oid, 0,
        CASE WHEN typacl IS NULL THEN 'is temporary' ELSE 'has privileges on its row type' END, NULL
    FROM pg_class JOIN pg_type ON pg_type.oid = reltype
    WHERE pg_class.oid = ANY (change.views) AND (relpersistence = 't' OR typacl IS NOT NULL)
    UNION
    SELECT 'pg_class'::regclass, dependent, 0, format('is in or above a cycle of views, through %s', used::regclass),
        'Break the cycle with CREATE OR REPLACE VIEW.'
    FROM pgsnowflake.list_view_edges(change.views)
    WHERE (TABLE view_order) -> used::text > (TABLE view_order) -> dependent::text
    UNION
    SELECT classid, objid, 0, 'references a single partition', NULL
    FROM dependent JOIN pg_constraint ON (pg_constraint.tableoid, oid) = (classid, objid)
    WHERE confrelid = refobjid AND conparentid = 0 AND pg_partition_root(confrelid) <> confrelid
$$;

-- The columns whose type PostgreSQL cannot change.
CREATE OR REPLACE FUNCTION pgsnowflake.list_column_blockers(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object(pg_class.tableoid, attrelid, attnum), problem,
        coalesce(fix, 'PostgreSQL cannot make it a bigint in place. Copy the rows to a new table.'), '0A000'
    FROM unnest(change.tables, change.columns) AS narrow (attrelid, attnum)
        JOIN pg_attribute USING (attrelid, attnum)
        JOIN pg_class ON oid = attrelid,
        LATERAL (
            -- A column of a partition key is recorded as a part of its table.
            SELECT format('is in the partition key of %s', attrelid::regclass), NULL
            FROM pg_depend WHERE (classid, objid, objsubid, deptype) = (pg_class.tableoid, attrelid, attnum, 'i')
            UNION ALL
            SELECT 'is inherited from several tables', 'Remove all but one parent with ALTER TABLE ... NO INHERIT.'
            WHERE attinhcount > 1
            UNION ALL
            SELECT format('comes from type %s', reloftype::regtype), format('ALTER TABLE %s NOT OF;', attrelid::regclass)
            WHERE reloftype <> 0 AND attnum = change.columns[array_position(change.tables, attrelid)]
            UNION ALL
            SELECT 'is in a table with user_catalog_table, which cannot be rewritten',
                format('ALTER TABLE %s RESET (user_catalog_table); -- Set it again afterwards.', attrelid::regclass)
            FROM pg_options_to_table(reloptions)
            WHERE attlen < 8 AND CASE option_name WHEN 'user_catalog_table' THEN option_value::boolean END
            UNION ALL
            SELECT format('is of domain %s', atttypid::regtype), coalesce(
                pgsnowflake.format_type_fix(pg_attribute, CASE attlen WHEN 2 THEN 'int2' ELSE 'int4' END::regtype,
                    'The domain''s constraints and default then no longer apply.'),
                'Drop the objects that use the column, and give it the domain''s base type.')
            WHERE attinhcount = 0
                AND atttypid NOT IN ('int2'::regtype, 'int4'::regtype, '@extschema@.snowflake_serial'::regtype)
            LIMIT 1
        ) AS found (problem, fix)
$$;

-- Since PostgreSQL 18, ALTER COLUMN TYPE recreates a not-null constraint in each child under the parent's name. It then
-- fails on a child that also declares one under another name, as one with its own primary key does. An inherited
-- constraint cannot be renamed, and attaching a partition makes its constraint inherited only.
CREATE OR REPLACE FUNCTION pgsnowflake.list_not_null_blockers(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object(own.tableoid, own.oid, 0),
        format('is also inherited under the name %I, so PostgreSQL cannot recreate it', inherited.conname),
        format(CASE
            -- A referenced partition cannot be detached, and RENAME CONSTRAINT needs the old name in each child.
            WHEN CASE WHEN relispartition THEN EXISTS (SELECT FROM pg_constraint WHERE confrelid = rel AND conparentid <> 0)
                ELSE EXISTS (
                    SELECT FROM pgsnowflake.list_inheritors(rel) AS member
                    WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (member, own.conname))) END
            THEN 'Detach the table and its children, rename the constraint to %4$I in each, and attach them again. '
                'Drop the foreign keys that reference a partitioned parent meanwhile.'
            WHEN relispartition THEN 'ALTER TABLE %2$s DETACH PARTITION %1$s; ALTER TABLE %2$s ATTACH PARTITION %1$s %5$s; '
                '-- Run these in one transaction.'
            ELSE 'ALTER TABLE %1$s NO INHERIT %2$s; ALTER TABLE %1$s RENAME CONSTRAINT %3$I TO %4$I; '
                'ALTER TABLE %1$s INHERIT %2$s; -- Run these in one transaction.'
            END, own.conrelid::regclass, inhparent::regclass, own.conname, inherited.conname, pg_get_expr(relpartbound, 0)),
        '55000'
    FROM unnest(change.tables, change.columns) AS narrow (rel, col), LATERAL (
            SELECT tableoid, * FROM pg_constraint
            WHERE conrelid = rel AND contype = 'n' AND conkey[1] = col AND conislocal AND coninhcount > 0 OFFSET 0) AS own
        JOIN pg_class ON pg_class.oid = own.conrelid JOIN pg_inherits ON inhrelid = own.conrelid,
        pgsnowflake.list_ancestor_columns(rel, (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (rel, col)))
            AS ancestor
        JOIN pg_constraint AS inherited ON (inherited.conrelid, inherited.conkey[1]) = (ancestor.attrelid, ancestor.attnum)
    WHERE inherited.contype = 'n' AND inherited.coninhcount = 0 AND NOT inherited.connoinherit
        AND inherited.conname <> own.conname
        AND EXISTS (SELECT FROM pg_attribute WHERE (attrelid, attname) = (inhparent, ancestor.attname))
$$;

-- A rewrite verifies the rows against indexes and foreign keys that may not hold for them.
CREATE OR REPLACE FUNCTION pgsnowflake.list_validation_blockers(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'error', pg_describe_object(pg_class.tableoid, oid, 0), 'is invalid, and would be built again',
        coalesce(pgsnowflake.format_removal(pg_class.tableoid, oid, 0, 'If it is needed, create it again afterwards.'),
            format('REINDEX INDEX %s;', oid::regclass)), '55000'
    FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = ANY (change.tables || change.views) AND NOT indisvalid
        -- Without a rewrite, only the recreated indexes are built.
        AND (indexrelid IN (SELECT index FROM pgsnowflake.list_recreated_indexes(change)) OR relkind = 'i'
            AND indrelid NOT IN (
                SELECT attrelid FROM unnest(change.tables, change.columns) AS changed (attrelid, attnum)
                    JOIN pg_attribute USING (attrelid, attnum) WHERE attlen = 8))
        -- The locks wait for a concurrent build that is in progress.
        AND NOT EXISTS (
            SELECT FROM pg_stat_progress_create_index JOIN pg_locks USING (pid)
            WHERE datname = current_database() AND (relation, mode) = (indrelid, 'ShareUpdateExclusiveLock'))
    UNION ALL
    SELECT CASE WHEN convalidated THEN 'error' ELSE 'warning' END, pg_describe_object(tableoid, oid, 0),
        'has disabled triggers, and would be enabled' || CASE WHEN convalidated THEN ' and validated' ELSE '' END,
        CASE WHEN convalidated AND conparentid = 0 AND (SELECT relkind = 'r' FROM pg_class WHERE oid = conrelid)
            THEN format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I %s NOT VALID; -- %s', conrelid::regclass,
                conname, pg_get_constraintdef(oid), 'It then applies to new rows only.')
            ELSE 'Enable its triggers once no row violates it, or drop it.' END, '23503'
    FROM pg_constraint
    WHERE oid = ANY (ARRAY(
            SELECT objid FROM pgsnowflake.list_dependents(change.tables, change.columns, NULL)
            WHERE classid = 'pg_constraint'::regclass))
        AND contype = 'f' AND (SELECT bool_or(tgenabled = 'D') FROM pg_trigger WHERE tgconstraint = pg_constraint.oid)
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_refresh_blockers(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT severity, pg_describe_object(matview.tableoid, view, 0), format(problem, source::regclass),
        format(fix, source::regclass, matview.relowner::regrole), code
    FROM pgsnowflake.list_refresh_sources(change.views)
        JOIN pg_class AS matview ON matview.oid = view
        JOIN pg_class AS read ON read.oid = source,
        LATERAL (VALUES
            (NOT read.relispopulated, 'error', 'cannot be refreshed, since %s is not populated',
                'REFRESH MATERIALIZED VIEW %s;', '55000'),
            (direct AND NOT has_any_column_privilege(matview.relowner, source, 'SELECT'), 'error',
                'cannot be refreshed, since its owner may not read %s', 'GRANT SELECT ON %s TO %s;', '42501'),
            (read.relrowsecurity AND (read.relforcerowsecurity OR NOT pg_has_role(matview.relowner, read.relowner, 'USAGE')),
                'warning', 'will be refreshed with only the rows that the policies of %s show to this connection',
                'Set what those policies read, or refresh it again afterwards.', '01000')
        ) AS cause (applies, severity, problem, fix, code)
    WHERE applies
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_type_change_blockers(change pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF change.tables = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY SELECT * FROM pgsnowflake.list_missing_privileges(change);
    RETURN QUERY
    -- An object that uses several columns gets one finding, since its fix can run only once.
    SELECT 'error', pg_describe_object(class, object, subobject), min(problem), coalesce(fix,
            pgsnowflake.format_removal(class, object, subobject, 'Create it again afterwards, in the same transaction.'),
            CASE WHEN subobject > 0 THEN 'Drop the objects that use it, and change its type to text until after the call.'
                ELSE 'In one transaction, drop it, repeat the call, and create it again.' END), '0A000'
    FROM pgsnowflake.list_blocking_objects(change) GROUP BY class, object, subobject, fix ORDER BY 2, 3;
    RETURN QUERY SELECT * FROM pgsnowflake.list_column_blockers(change);
    RETURN QUERY SELECT * FROM pgsnowflake.list_not_null_blockers(change);
    RETURN QUERY SELECT * FROM pgsnowflake.list_validation_blockers(change);
    RETURN QUERY SELECT * FROM pgsnowflake.list_refresh_blockers(change);
END
$$;
