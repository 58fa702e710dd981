-- snowflake_adopt_concurrently, and the work that its calls have in progress or have left behind.

-- One row for each change log, and for each foreign key that is still to be validated. If a user has dropped the log,
-- `log` is its shadow. A call holds a lock on `job_id` while it is responsible for the row: see
-- src/postgres/transaction/procedure.rs.
CREATE OR REPLACE FUNCTION pgsnowflake.list_jobs() RETURNS TABLE (job_id oid, rel regclass, log regclass, owner oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    (SELECT DISTINCT ON (relnamespace, suffix) suffix::oid, (
            SELECT min(tgrelid)::regclass
            FROM pg_proc JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, pg_proc.oid)
                JOIN pg_trigger ON (classid, objid) = (pg_trigger.tableoid, pg_trigger.oid)
            WHERE (proname, pronamespace) = (('pgsnowflake_log_' || suffix)::name, relnamespace)),
        oid::regclass, relowner
    FROM pg_class, substring(relname FROM '_([1-9][0-9]{0,9})$') AS suffix
    WHERE relname ~ '^pgsnowflake_(log|shadow)_[0-9]+$' AND relkind = 'r' AND relpersistence <> 't'
        AND suffix::bigint < 2 ^ 32
    ORDER BY relnamespace, suffix, relname)
    UNION ALL
    SELECT pg_constraint.oid, conrelid::regclass, NULL, relowner
    FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid
    WHERE contype = 'f' AND NOT convalidated
        AND starts_with(obj_description(pg_constraint.oid, 'pg_constraint'), '@UNVALIDATED_MARKER@')
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_validation_statements(object oid) RETURNS TABLE (statement text, owner oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %1$s VALIDATE CONSTRAINT %2$I; COMMENT ON CONSTRAINT %2$I ON %1$s IS %3$L;',
        conrelid::regclass, conname, substr(description, length('@UNVALIDATED_MARKER@') + 1)), relowner
    FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid, obj_description(object, 'pg_constraint') AS description
    WHERE pg_constraint.oid = object AND starts_with(description, '@UNVALIDATED_MARKER@')
$$;

-- Drops a log of list_jobs with its function and trigger, and its shadow unless that is to be kept.
CREATE OR REPLACE FUNCTION pgsnowflake.list_removal_statements(log oid, keeps_shadow boolean) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name_template text := (
        SELECT format('%s.pgsnowflake_%%s_%s', replace(relnamespace::regnamespace::text, '%', '%%'),
            substring(relname FROM '[0-9]+$'))
        FROM pg_class WHERE oid = log);
    function_oid oid := to_regprocedure(format(name_template, 'log') || '()');
BEGIN
    RETURN QUERY
    SELECT format('DROP TRIGGER %I ON %s;', tgname, tgrelid::regclass) FROM pg_trigger WHERE tgfoid = function_oid
    UNION ALL
    SELECT format('DROP FUNCTION %s;', function_oid::regprocedure) WHERE function_oid IS NOT NULL
    UNION ALL
    SELECT format('DROP TABLE %s;', work_table)
    FROM unnest('{log, shadow}'::text[]) AS kind, to_regclass(format(name_template, kind)) AS work_table
    WHERE work_table IS NOT NULL AND (kind = 'log' OR NOT keeps_shadow);
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.raise_notice(message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '%', message;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.reject_running_job(rel regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_in_use USING MESSAGE = format('another connection is adopting a key of table %s', rel),
        HINT = 'pgsnowflake.snowflake_adoptions shows its progress.';
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.read_progress(job_id oid, OUT phase text, OUT rows_copied bigint,
        OUT entries_applied bigint)
    VOLATILE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_read_progress';

-- A standby cannot see the primary's locks, or read an unlogged table's size.
CREATE OR REPLACE FUNCTION pgsnowflake.list_adoptions()
    RETURNS TABLE (table_name regclass, pid integer, phase text, rows_copied bigint, changes_pending bigint,
        log_bytes bigint)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel, holder.pid, CASE WHEN pg_is_in_recovery() THEN NULL WHEN holder.pid IS NULL THEN 'abandoned'
            WHEN log IS NULL THEN 'validating' ELSE progress.phase END,
        progress.rows_copied, greatest(pg_stat_get_live_tuples(log) - coalesce(entries_applied, 0), 0),
        CASE WHEN NOT pg_is_in_recovery() THEN pg_total_relation_size(log) END
    FROM pgsnowflake.list_jobs()
        LEFT JOIN LATERAL (
            SELECT pid FROM pg_locks
            WHERE (locktype, classid, objid, objsubid) = ('object', 'pg_extension'::regclass, job_id, 1) AND granted
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) AS holder ON true
        LEFT JOIN pgsnowflake.read_progress(job_id) AS progress ON holder.pid IS NOT NULL AND log IS NOT NULL
    ORDER BY job_id
$$;

CREATE OR REPLACE PROCEDURE snowflake_adopt_concurrently(rel regclass, col name, layout snowflake_layout DEFAULT NULL,
        dry_run boolean DEFAULT false, datacenter integer DEFAULT NULL, machine integer DEFAULT NULL,
        subscribers_ready boolean DEFAULT false, extra_columns text[] DEFAULT '{}')
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_adopt_concurrently_wrapper';
COMMENT ON PROCEDURE
    snowflake_adopt_concurrently(regclass, name, snowflake_layout, boolean, integer, integer, boolean, text[])
    IS 'as snowflake_adopt, but copies the tables while clients keep using them';

CREATE OR REPLACE PROCEDURE snowflake_clean_up_adoptions()
    LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_clean_up_adoptions_wrapper';
COMMENT ON PROCEDURE snowflake_clean_up_adoptions()
    IS 'removes what interrupted calls of snowflake_adopt_concurrently have left';
