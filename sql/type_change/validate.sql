-- The queries with which src/ddl/type_change.rs tries a type change on empty temporary copies.

-- The tables that have an expression or an operator class which could reject a bigint, each with the statements that
-- create and alter its copy, and the role to run them as.
CREATE OR REPLACE FUNCTION pgsnowflake.list_temp_copy_statements(change pgsnowflake.type_change)
    RETURNS TABLE (description text, creation text, alteration text, owner oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object('pg_class'::regclass, oid, 0),
        format('CREATE TABLE pg_temp.copy_%s (LIKE %s INCLUDING CONSTRAINTS INCLUDING INDEXES INCLUDING STATISTICS);',
            oid, oid::regclass),
        format('ALTER TABLE pg_temp.copy_%s %s;', oid, string_agg(format('ALTER %I TYPE bigint', attname), ', ')),
        CASE WHEN pgsnowflake.has_user_code(ARRAY[oid]) THEN relowner END
    FROM unnest(change.tables, change.columns) AS narrow (attrelid, attnum)
        JOIN pg_attribute USING (attrelid, attnum) JOIN pg_class ON oid = attrelid
    WHERE oid IN (
        SELECT refobjid FROM pgsnowflake.list_dependents(change.tables, change.columns, NULL)
        WHERE CASE classid
            WHEN 'pg_constraint'::regclass THEN (SELECT contype IN ('c', 'x') AND conislocal FROM pg_constraint WHERE oid = objid)
            WHEN 'pg_statistic_ext'::regclass THEN (SELECT stxexprs IS NOT NULL FROM pg_statistic_ext WHERE oid = objid)
            WHEN 'pg_class'::regclass THEN (
                SELECT NOT relispartition AND (num_nulls(indexprs, indpred) < 2 OR EXISTS (
                    SELECT FROM pg_opclass WHERE oid = ANY (indclass) AND NOT (opcdefault AND oid < 16384)))
                FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indexrelid = objid) END)
    GROUP BY oid, relowner ORDER BY oid
$$;

-- is_unrelated means that the copy could not be created.
CREATE OR REPLACE FUNCTION pgsnowflake.describe_copy_failure(object text, code text, message text, is_unrelated boolean)
    RETURNS pgsnowflake.finding IMMUTABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN is_unrelated THEN 'info' ELSE 'error' END, object,
        CASE WHEN is_unrelated THEN 'could not be tried with a bigint: ' ELSE 'does not work with a bigint: ' END || message,
        CASE WHEN is_unrelated
            THEN 'Adoption changes nothing if it fails. To try it first, use a primary and a role with TEMP.'
            ELSE 'Change it, or the function that it calls, to accept a bigint.' END, code
$$;
