-- The queries of src/ddl/adopt.rs.

CREATE OR REPLACE FUNCTION pgsnowflake.list_adoption_locks(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.relation_lock STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pgsnowflake.list_type_change_locks(ARRAY(SELECT pgsnowflake.list_key_tables(plan)), plan.type_change)
    UNION ALL
    SELECT sequence, 'AccessExclusiveLock' FROM pgsnowflake.list_old_sequences(plan) WHERE is_dropped
$$;

-- Each key's maximum, if reading it takes no longer than the rest of the adoption. Otherwise the check before the locks
-- suffices: a value that was inserted since is no worse than one that is inserted just after they are released.
CREATE OR REPLACE FUNCTION pgsnowflake.find_max_keys_if_cheap(plan pgsnowflake.adoption_plan) RETURNS bigint[]
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(CASE WHEN new_default IS NULL THEN NULL
        WHEN rel IN (SELECT unnest((plan.type_change).tables)) OR 1e6 > (
            SELECT coalesce(sum(pg_relation_size(member)), 0)
            FROM pgsnowflake.list_inheritors(rel) AS member JOIN pg_attribute ON (attrelid, attname) = (member, col)
            WHERE NOT (SELECT pgsnowflake.can_owner_read_all_rows(rel)) OR NOT EXISTS (
                SELECT FROM pg_index
                WHERE indrelid = member AND indkey[0] = pg_attribute.attnum AND indisvalid AND indpred IS NULL
                    AND pg_index_column_has_property(indexrelid, 1, 'orderable')))
        THEN pgsnowflake.find_max_value(rel, col) END ORDER BY ordinality)
    FROM unnest(plan.keys) WITH ORDINALITY
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.raise_warnings(findings pgsnowflake.finding[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    finding pgsnowflake.finding;
BEGIN
    FOR finding IN SELECT * FROM unnest(findings) WHERE severity = 'warning' LOOP
        RAISE WARNING USING MESSAGE = format('%s %s', finding.object, finding.problem), HINT = finding.fix;
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION snowflake_adopt(rel regclass, col name, layout snowflake_layout DEFAULT NULL,
        dry_run boolean DEFAULT false, datacenter integer DEFAULT NULL, machine integer DEFAULT NULL,
        subscribers_ready boolean DEFAULT false, extra_columns text[] DEFAULT '{}')
    RETURNS SETOF text LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_adopt_wrapper';
COMMENT ON FUNCTION snowflake_adopt(regclass, name, snowflake_layout, boolean, integer, integer, boolean, text[])
    IS 'moves columns to Snowflake IDs; returns the statements';
