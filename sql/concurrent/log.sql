-- The change log of a table, and the statements that bring its shadow up to date.
--
-- A trigger logs the text of each row version that is inserted, with weight 1, and of each that is deleted, with -1. So
-- the table in one snapshot is the table in an earlier snapshot, plus the entries that only the later one sees. Their
-- order does not matter, and the table needs no key. The log is unlogged, since a crash ends the adoption anyway.

-- The settings under which a row's text is exact, and the same in every connection.
CREATE OR REPLACE FUNCTION pgsnowflake.list_log_settings() RETURNS text[]
    IMMUTABLE RETURN ARRAY['SET search_path = pg_catalog, pg_temp', 'SET DateStyle = ISO', 'SET TimeZone = UTC',
        'SET IntervalStyle = postgres', 'SET extra_float_digits = 3', 'SET bytea_output = hex',
        'SET lc_monetary = ''C''', 'SET quote_all_identifiers = off'];

-- The trigger's function does not name a column, so no DDL on the table makes it fail.
CREATE OR REPLACE FUNCTION pgsnowflake.list_log_statements(rel oid)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(ARRAY[
        format('CREATE UNLOGGED TABLE %1$s (xid pg_catalog.xid8, weight smallint, image pg_catalog.text); '
            'ALTER TABLE %1$s ALTER COLUMN image SET STORAGE EXTERNAL; CREATE INDEX ON %1$s (xid);', log),
        pgsnowflake.format_protection(pg_class, log),
        format('CREATE FUNCTION %s() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql %s AS %L;', log,
            array_to_string(pgsnowflake.list_log_settings(), ' '), format(
                'BEGIN IF to_regclass(%1$L) IS NOT NULL THEN INSERT INTO %1$s SELECT pg_current_xact_id(), * '
                'FROM (VALUES (-1, OLD::text), (1, NEW::text)) AS version (weight, image) WHERE image IS NOT NULL; '
                'END IF; RETURN NULL; END', log)),
        format('ALTER FUNCTION %s() OWNER TO %s; SELECT pgsnowflake.snowflake_revoke_others(NULL, %L);', log,
            relowner::regrole, ARRAY[log || '()']),
        format('CREATE TRIGGER pgsnowflake_log AFTER INSERT OR UPDATE OR DELETE ON %1$s '
            'FOR EACH ROW EXECUTE FUNCTION %2$s(); '
            'ALTER TABLE %1$s ENABLE ALWAYS TRIGGER pgsnowflake_log;', rel::regclass, log)
    ]), relowner
    FROM pg_class, pgsnowflake.format_work_name(oid, 'log') AS log WHERE oid = rel
$$;

-- A condition that finds the row `net.logged` in `shadow` through a unique index, or null if there is none.
CREATE OR REPLACE FUNCTION pgsnowflake.format_key_match(rel oid) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(format('shadow.%1$I OPERATOR(%2$s.%3$s) (net.logged).%1$I',
        attname, oprnamespace::regnamespace, oprname), ' AND ')
    FROM pg_index,
        unnest(indkey::smallint[], indclass::oid[], indcollation::oid[]) AS key (number, class, collation_oid)
        JOIN pg_opclass ON pg_opclass.oid = class
        LEFT JOIN pg_attribute ON (attrelid, attnum) = (rel, number)
        LEFT JOIN pg_amop
            ON (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)
        LEFT JOIN pg_operator ON pg_operator.oid = amopopr
    WHERE indrelid = rel AND indisunique AND NOT indisexclusion AND indpred IS NULL
    GROUP BY indexrelid, indisprimary
    HAVING bool_and(
        coalesce(attnotnull AND attgenerated = '' AND attcollation = collation_oid AND oprname IS NOT NULL, false))
    ORDER BY indisprimary DESC, indexrelid LIMIT 1;
END
$$;

-- For a table without such an index: a hash of the columns whose type, base type or element type is known to have one.
-- The replay compares each row that has the same hash, so it is slow if many rows differ only in other columns.
CREATE OR REPLACE FUNCTION pgsnowflake.format_row_hash(rel oid, prefix text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('pg_catalog.hash_record_extended(ROW(%s), 0)', string_agg(
        concat(prefix, quote_ident(attname), CASE atttypid WHEN 'json'::regtype THEN '::pg_catalog.text' END),
        ', ' ORDER BY attnum))
    FROM pg_attribute JOIN pg_type AS declared ON declared.oid = atttypid
        JOIN pg_type AS base ON base.oid = CASE WHEN declared.typtype = 'd' THEN declared.typbasetype
            WHEN declared.typlen = -1 AND declared.typelem <> 0 THEN declared.typelem ELSE atttypid END
    WHERE attrelid = rel AND attnum > 0 AND attgenerated = ''
        AND (atttypid = 'json'::regtype OR base.typtype = 'e' OR base.oid = 'varchar'::regtype OR EXISTS (
            SELECT FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
                JOIN pg_amproc ON (amprocfamily, amproclefttype, amprocnum) = (opcfamily, opcintype, 2)
            WHERE opcintype = base.oid AND opcdefault AND amname = 'hash'));
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.count_copied_row() RETURNS boolean
    VOLATILE LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_count_copied_row';

-- Returns its snapshot, and the number of entries that the copy includes.
CREATE OR REPLACE FUNCTION pgsnowflake.format_copy(rel oid) RETURNS TABLE (statement text, owner oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SET row_security = off; SET jit = off; '
        'WITH copied AS (INSERT INTO %1$s (%2$s) SELECT %2$s FROM ONLY %3$s WHERE pgsnowflake.count_copied_row()) '
        'SELECT pg_catalog.pg_current_snapshot(), pg_catalog.count(*) FROM %4$s',
        pgsnowflake.format_work_name(rel, 'shadow'), pgsnowflake.format_stored_columns(rel, ''), rel::regclass,
        pgsnowflake.format_work_name(rel, 'log')), relowner
    FROM pg_class WHERE oid = rel
$$;

-- The entries that snapshot $1 did not see. The index finds them, however many came before.
CREATE OR REPLACE FUNCTION pgsnowflake.format_pending_entries(rel oid) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT weight, image FROM %1$s WHERE xid OPERATOR(pg_catalog.>=) pg_catalog.pg_snapshot_xmax($1) '
        'UNION ALL SELECT weight, image FROM %1$s '
        'WHERE xid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT pg_catalog.pg_snapshot_xip($1)))',
        pgsnowflake.format_work_name(rel, 'log'))
$$;

-- Applies the entries that snapshot $1 did not see, unless they have $2 units of work or more: one for each entry and
-- for each kilobyte. Returns its snapshot, the entries, the units, and the number of rows to delete that it did not
-- find.
--
-- The deletions come first, so the shadow's unique indexes only ever hold rows of one snapshot. Wherever the shadow's
-- columns are in scope, other names are qualified.
CREATE OR REPLACE FUNCTION pgsnowflake.format_replay(rel oid) RETURNS TABLE (statement text, owner oid)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($replay$
        WITH work AS MATERIALIZED (
            SELECT pg_catalog.count(*) AS entries, pg_catalog.count(*) OPERATOR(pg_catalog.+)
                coalesce(pg_catalog.sum(pg_catalog.octet_length(image) OPERATOR(pg_catalog./) 1000), 0) AS units
            FROM (%2$s LIMIT $2) AS entry
        ), net AS MATERIALIZED (
            SELECT image::%1$s AS logged, weight
            FROM (
                SELECT image COLLATE pg_catalog."C", pg_catalog.sum(weight) FROM (%2$s) AS entry
                WHERE (SELECT units OPERATOR(pg_catalog.<) $2 FROM work) GROUP BY 1
            ) AS grouped (image, weight)
            WHERE weight OPERATOR(pg_catalog.<>) 0
        ), deleted AS (
            DELETE FROM %1$s AS target USING net, LATERAL (
                SELECT ctid FROM %1$s AS shadow
                WHERE %3$s AND ROW(%5$s)::pg_catalog.text OPERATOR(pg_catalog.=) ROW(%6$s)::pg_catalog.text
                LIMIT greatest(OPERATOR(pg_catalog.-) net.weight, 0)
            ) AS found
            WHERE net.weight OPERATOR(pg_catalog.<) 0 AND target.ctid OPERATOR(pg_catalog.=) found.ctid RETURNING 1
        ), missing (row_count) AS MATERIALIZED (
            SELECT coalesce(pg_catalog.sum(pg_catalog.abs(weight)), 0)::bigint
                OPERATOR(pg_catalog.-) (SELECT pg_catalog.count(*) FROM deleted)
            FROM net WHERE weight OPERATOR(pg_catalog.<) 0
        ), inserted AS (
            INSERT INTO %1$s (%4$s) SELECT %6$s FROM net, pg_catalog.generate_series(1, weight)
            WHERE (SELECT row_count OPERATOR(pg_catalog.=) 0 FROM missing)
        )
        SELECT pg_catalog.pg_current_snapshot(), entries, units, row_count FROM work, missing$replay$,
        pgsnowflake.format_work_name(rel, 'shadow'), pgsnowflake.format_pending_entries(rel),
        coalesce(pgsnowflake.format_key_match(rel), format('%s OPERATOR(pg_catalog.=) %s',
            pgsnowflake.format_row_hash(rel, 'shadow.'), pgsnowflake.format_row_hash(rel, '(net.logged).'))),
        pgsnowflake.format_stored_columns(rel, ''), pgsnowflake.format_stored_columns(rel, 'shadow.'),
        pgsnowflake.format_stored_columns(rel, '(net.logged).')), relowner
    FROM pg_class WHERE oid = rel
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.reject_fast_writers(rel regclass, entry_count bigint) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('clients change %s and its related tables faster than the changes can be replayed', rel),
        DETAIL = format('The last round had %s changes. Nothing was adopted.', entry_count),
        HINT = 'Call it again under less load.';
END
$$;

-- The driver retries after this error, as after a lock timeout.
CREATE OR REPLACE FUNCTION pgsnowflake.reject_long_replay() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE lock_not_available USING MESSAGE = 'too many changes are pending to replay them while clients wait';
END
$$;
