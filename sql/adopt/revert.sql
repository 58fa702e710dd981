-- The first number for an identity that takes over a column from IDs of this layout.
--
-- Rows may have been deleted, so it is above every ID drawn so far. But where the column holds only the small numbers
-- that it was adopted with, which decode to the layout's first day, it follows those.
CREATE FUNCTION pgsnowflake.snowflake_identity_start(rel regclass, col name, layout snowflake_layout) RETURNS bigint
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    forced boolean := (SELECT relforcerowsecurity FROM pg_class WHERE oid = rel);
    newest timestamptz := clock_timestamp() + coalesce((SELECT id_lead FROM @extschema@.snowflake_health()), '0');
    first_day timestamptz := @extschema@.snowflake_time(0::bigint, layout) + interval '24 hours';
    highest bigint;
BEGIN
    -- A policy must not hide the highest value. The caller holds the table's exclusive lock, so nobody else sees this.
    IF forced THEN
        EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', rel);
    END IF;
    EXECUTE format('SELECT max(%I) FROM %s', col, rel) INTO highest;
    IF forced THEN
        EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', rel);
    END IF;

    IF (highest <= @extschema@.snowflake_max(first_day, layout)) IS NOT TRUE
        AND newest < @extschema@.snowflake_layout_end(layout)
    THEN
        highest := greatest(highest, @extschema@.snowflake_max(newest, layout));
    END IF;
    RETURN greatest(highest, 0) + 1;
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_identity_start(regclass, name, snowflake_layout)
    IS 'internal: part of snowflake_revert';

-- The layout of a column whose default is a call of snowflake_next.
CREATE FUNCTION pgsnowflake.snowflake_column_layout(key pg_catalog.pg_attribute) RETURNS snowflake_layout
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    call text := pgsnowflake.snowflake_column_default(key);
    layout text := substring(call FROM '[( ]''([^'']*)''::[^'',()]*snowflake_layout[)]$');
    problem text;
BEGIN
    IF starts_with(call, left('@extschema@.snowflake_next()'::regprocedure::text, -1)) IS NOT TRUE THEN
        problem := 'its default is not a call of snowflake_next';
    ELSIF layout IS NULL AND EXISTS (
        SELECT FROM pg_attrdef
            JOIN pg_depend ON (classid, objid) = (pg_attrdef.tableoid, pg_attrdef.oid)
            JOIN pg_proc ON (refclassid, refobjid) = (pg_proc.tableoid, pg_proc.oid)
        WHERE (adrelid, adnum) = (key.attrelid, key.attnum) AND proname = 'snowflake_next' AND pronargs IN (1, 3))
    THEN
        problem := 'the layout in its default is not a constant';
    END IF;
    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('cannot revert column %I of %s: %s', key.attname, key.attrelid::regclass, problem),
            HINT = 'If it holds Snowflake IDs, first set its default to snowflake_next(''<their layout>'').';
    END IF;
    RETURN coalesce(layout, 'default');
END
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_column_layout(pg_catalog.pg_attribute) IS 'internal: part of snowflake_revert';

-- An identity does not reach children, nor partitions before PostgreSQL 17, and rows may be inserted there. So they get
-- a default from its sequence, which unlike an identity needs a privilege.
CREATE FUNCTION pgsnowflake.snowflake_child_statements(key pg_catalog.pg_attribute, family oid[]) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH child AS (
        SELECT attrelid, coalesce(relacl, acldefault('r', relowner)) AS relacl, seqrelid::regclass AS sequence
        FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid, pg_depend JOIN pg_sequence ON seqrelid = objid
        WHERE attrelid = ANY (family) AND attname = key.attname AND attidentity = ''
            AND (classid, refclassid, deptype) = ('pg_class'::regclass, 'pg_class'::regclass, 'i')
            AND (refobjid, refobjsubid) = (key.attrelid, key.attnum)
    )
    SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I SET DEFAULT pg_catalog.nextval(%L);',
        attrelid::regclass, key.attname, sequence)
    FROM child
    UNION
    SELECT format('GRANT USAGE ON SEQUENCE %s TO %s;', sequence,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM child JOIN pg_attribute USING (attrelid), aclexplode(relacl || attacl)
    WHERE privilege_type = 'INSERT' AND grantee <> (SELECT relowner FROM pg_class WHERE oid = key.attrelid)
    ORDER BY 1
$$;
COMMENT ON FUNCTION pgsnowflake.snowflake_child_statements(pg_catalog.pg_attribute, oid[])
    IS 'internal: part of snowflake_revert';

CREATE FUNCTION snowflake_revert(rel regclass, col name) RETURNS SETOF text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key pg_attribute;
    layout @extschema@.snowflake_layout;
    family oid[];
    retype text[];
    statement text;
BEGIN
    IF num_nulls(rel, col) > 0 THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the arguments of snowflake_revert cannot be null';
    ELSIF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING MESSAGE = 'snowflake_revert cannot run above READ COMMITTED',
            DETAIL = 'The transaction''s snapshot could miss the column''s highest value.';
    END IF;
    key := pgsnowflake.snowflake_key_column(rel, col, 'revert'::text);
    -- A change of type also takes the views on the column and the tables that reference it. Clients lock those first.
    PERFORM pgsnowflake.snowflake_lock(ARRAY(
        SELECT oid FROM pg_class
        WHERE key.atttypid <> 'int8'::regtype AND oid <> rel AND pg_has_role(relowner, 'USAGE') AND oid IN (
            SELECT unnest(pgsnowflake.snowflake_dependent_views(ARRAY[rel::oid], ARRAY[key.attnum]))
            UNION
            SELECT conrelid FROM pg_constraint WHERE confrelid = rel AND key.attnum = ANY (confkey) AND conparentid = 0)
        ORDER BY oid DESC) || rel::oid);
    key := pgsnowflake.snowflake_key_column(rel, col, 'revert'::text);
    IF key.attidentity <> '' THEN
        RETURN;
    END IF;

    layout := pgsnowflake.snowflake_column_layout(key);
    family := ARRAY(
        WITH RECURSIVE found (member) AS (
            SELECT rel::oid UNION SELECT inhrelid FROM pg_inherits JOIN found ON inhparent = member
        )
        SELECT member FROM found);
    retype := ARRAY(
        SELECT pgsnowflake.snowflake_retype_statements(rel, array_agg(attrelid), array_agg(attnum))
        FROM pg_attribute WHERE attrelid = ANY (family) AND attname = col AND atttypid <> 'int8'::regtype);
    FOREACH statement IN ARRAY
        format('ALTER TABLE %s ALTER COLUMN %I DROP DEFAULT, ALTER COLUMN %2$I SET NOT NULL;', rel, col)
        || retype
        -- A change of type discards the column's statistics, and autovacuum does not notice.
        || ARRAY(SELECT format('ANALYZE %s (%I);', rel, col) WHERE retype <> '{}')
        || format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED BY DEFAULT AS IDENTITY (START WITH %s);', rel, col,
            pgsnowflake.snowflake_identity_start(rel, col, layout))
    LOOP
        EXECUTE statement;
        RETURN NEXT statement;
    END LOOP;
    FOR statement IN SELECT pgsnowflake.snowflake_child_statements(key, family) LOOP
        EXECUTE statement;
        RETURN NEXT statement;
    END LOOP;
END
$$;
COMMENT ON FUNCTION snowflake_revert(regclass, name)
    IS 'makes a column of Snowflake IDs a bigint identity that continues above them; returns the statements';
