-- What snowflake_adopt_concurrently replaces, and what it rejects.

-- A type change that names each column of the tables, and with 0, each table as a whole.
CREATE OR REPLACE FUNCTION pgsnowflake.list_all_columns(tables oid[]) RETURNS pgsnowflake.type_change
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ROW(array_agg(rel), array_agg(col), NULL::oid[], NULL::oid[], NULL::oid[])
    FROM (
        SELECT attrelid, attnum FROM pg_attribute WHERE attrelid = ANY (tables)
        UNION SELECT unnest(tables), 0::smallint
    ) AS part (rel, col);
END
$$;

-- `change` with all that uses one of its tables, and not only a widened column, since the whole tables are replaced.
CREATE OR REPLACE FUNCTION pgsnowflake.plan_replacement(change pgsnowflake.type_change) RETURNS pgsnowflake.type_change
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    whole pgsnowflake.type_change := pgsnowflake.list_all_columns(change.tables);
BEGIN
    whole := pgsnowflake.plan_type_change(whole.tables, whole.columns);
    RETURN ROW(change.tables, change.columns, whole.views, whole.policies,
        ARRAY(SELECT oid FROM pg_trigger WHERE oid = ANY (whole.triggers) AND tgname <> 'pgsnowflake_log' ORDER BY oid));
END
$$;

-- The foreign keys from or to one of the tables.
CREATE OR REPLACE FUNCTION pgsnowflake.list_foreign_keys(tables oid[]) RETURNS SETOF pg_catalog.pg_constraint
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT * FROM pg_constraint WHERE contype = 'f' AND oid = ANY (ARRAY(
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (tables) AND classid = 'pg_constraint'::regclass))
    ORDER BY oid;
END
$$;

-- The sequences that belong to the tables' columns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_owned_sequences(tables oid[])
    RETURNS TABLE (sequence regclass, rel regclass, col name, identity_kind "char")
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT objid::regclass, attrelid::regclass, attname, CASE deptype WHEN 'i' THEN attidentity END
    FROM pg_depend JOIN pg_sequence ON seqrelid = objid
        JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY (tables) AND classid = refclassid ORDER BY objid;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.list_swap_locks(plan pgsnowflake.adoption_plan,
        replacement pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.relation_lock STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pgsnowflake.list_type_change_locks(ARRAY(SELECT pgsnowflake.list_key_tables(plan))
        || ARRAY(SELECT unnest(ARRAY[conrelid, confrelid]) FROM pgsnowflake.list_foreign_keys(replacement.tables)),
        replacement)
    UNION ALL (
        SELECT sequence::oid, 'AccessExclusiveLock' FROM pgsnowflake.list_old_sequences(plan) WHERE is_dropped
        UNION
        SELECT sequence, 'AccessExclusiveLock' FROM pgsnowflake.list_owned_sequences(replacement.tables)
        UNION
        SELECT oid, 'AccessExclusiveLock'
        FROM unnest(replacement.tables) AS rel, unnest('{shadow, log}'::text[]) AS kind,
            to_regclass(pgsnowflake.format_work_name(rel, kind)) AS oid
        WHERE oid IS NOT NULL)
$$;

-- The objects that a swap does not recreate. Dropping a table would fail on some, and drop the others.
CREATE OR REPLACE FUNCTION pgsnowflake.list_unsupported_dependents(replacement pgsnowflake.type_change)
    RETURNS TABLE (object text, problem text) STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH dropped (class, object) AS (
        SELECT part.*
        FROM pg_class JOIN pg_type ON pg_type.oid = reltype, LATERAL (
            VALUES (pg_class.tableoid, pg_class.oid), (pg_type.tableoid, reltype), (pg_type.tableoid, typarray)) AS part
        WHERE pg_class.oid = ANY (replacement.tables)
        UNION ALL
        SELECT 'pg_class'::regclass, sequence FROM pgsnowflake.list_owned_sequences(replacement.tables) AS owned
            JOIN pg_attribute ON (attrelid, attname) = (rel, col)
        WHERE identity_kind IS NOT NULL
            AND (attrelid, attnum) NOT IN (SELECT * FROM unnest(replacement.tables, replacement.columns))
    )
    SELECT DISTINCT pg_describe_object(classid, objid, objsubid),
        format('uses %s', pg_describe_object(class, object, 0))
    FROM dropped, LATERAL (SELECT * FROM pg_depend WHERE (refclassid, refobjid) = (class, object) OFFSET 0) AS link
    WHERE deptype <> 'i' AND coalesce(pgsnowflake.find_view(classid, objid), 0) <> ALL (replacement.views) AND NOT CASE
        WHEN classid = 'pg_policy'::regclass THEN objid = ANY (replacement.policies)
        WHEN classid = 'pg_trigger'::regclass THEN objid = ANY (replacement.triggers)
            OR (SELECT tgname = 'pgsnowflake_log' FROM pg_trigger WHERE oid = objid)
        WHEN class = 'pg_type'::regclass THEN false
        WHEN classid = 'pg_class'::regclass THEN deptype = 'a' OR objid = object
        -- Another dependency on the table as a whole is a regclass constant, which would keep the old table's OID.
        ELSE (deptype = 'a' OR refobjsubid > 0) AND classid IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass,
            'pg_statistic_ext'::regclass, 'pg_publication_rel'::regclass) END
    UNION ALL
    SELECT pg_describe_object(class, object, 0), 'has a security label, or belongs to an extension'
    FROM dropped
    WHERE EXISTS (SELECT FROM pg_seclabel WHERE (classoid, objoid) = (class, object))
        OR class = 'pg_class'::regclass AND EXISTS (
            SELECT FROM pg_depend
            WHERE (classid, objid, objsubid, refclassid) = (class, object, 0, 'pg_extension'::regclass))
$$;

-- What only snowflake_adopt can do. `replacement` is from plan_replacement.
CREATE OR REPLACE FUNCTION pgsnowflake.list_concurrent_blockers(plan pgsnowflake.adoption_plan,
        replacement pgsnowflake.type_change)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH replaced AS MATERIALIZED (
        SELECT *, pg_describe_object(tableoid, oid, 0) AS description
        FROM pg_class WHERE oid = ANY (replacement.tables)
    ), foreign_key AS MATERIALIZED (
        SELECT *, pg_describe_object('pg_constraint'::regclass, oid, 0) AS description
        FROM pgsnowflake.list_foreign_keys(replacement.tables)
    )
    SELECT 'error', object, problem,
        'Use snowflake_adopt, or widen the column with a shadow column first, as the manual describes.', '0A000'
    FROM (
        SELECT description, problem
        FROM replaced, LATERAL (VALUES
            (relkind <> 'r' OR EXISTS (SELECT FROM pg_inherits WHERE oid IN (inhrelid, inhparent)),
                'is foreign, partitioned, or in an inheritance tree'),
            (relpersistence = 't', 'is temporary'),
            (EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = oid), 'is in a subscription'),
            (EXISTS (SELECT FROM pg_type WHERE pg_type.oid = reltype AND typacl IS NOT NULL)
                OR obj_description(reltype, 'pg_type') IS NOT NULL, 'has privileges or a comment on its row type'),
            (EXISTS (SELECT FROM pg_constraint WHERE conrelid = replaced.oid AND contype = 'n' AND NOT convalidated),
                'has a not-null constraint that is not validated')
        ) AS cause (applies, problem)
        WHERE applies
        UNION
        -- The text of a reg* value or an aclitem has names, which can change. That of xml omits its declaration.
        SELECT description, format('stores type %s, whose values the change log cannot reproduce', stored.oid::regtype)
        FROM replaced, pgsnowflake.list_stored_types(replaced.oid) AS stored
        WHERE typnamespace = 'pg_catalog'::regnamespace AND typname ~ '^(reg(?!config)|xml$|aclitem$)'
            OR typtype = 'd' AND EXISTS (SELECT FROM pg_constraint WHERE contypid = stored.oid AND NOT convalidated)
        UNION
        SELECT format('publication %I', pubname), 'would also send the shadow tables'
        FROM replaced, pg_publication WHERE relpersistence = 'p' AND (puballtables OR EXISTS (
            SELECT FROM pg_publication_namespace WHERE (pnpubid, pnnspid) = (pg_publication.oid, relnamespace)))
        UNION
        SELECT pg_describe_object(tableoid, oid, 0), 'would be refreshed while clients wait'
        FROM pg_class WHERE oid = ANY (replacement.views) AND relkind = 'm' AND relispopulated
        UNION
        SELECT description, 'joins a partitioned table, or has disabled triggers' FROM foreign_key
        WHERE conparentid = 0 AND (EXISTS (SELECT FROM pg_class WHERE oid IN (conrelid, confrelid) AND relkind <> 'r')
            OR EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = foreign_key.oid AND tgenabled <> 'O'))
        UNION
        SELECT pg_describe_object('pg_class'::regclass, attrelid, attnum), 'is an identity that would only be widened'
        FROM unnest(replacement.tables, replacement.columns) AS narrow (attrelid, attnum)
            JOIN pg_attribute USING (attrelid, attnum)
        WHERE attidentity <> ''
            AND (attrelid, attnum) NOT IN (SELECT attrelid, attnum FROM pgsnowflake.list_adopted_columns(plan))
        UNION
        SELECT * FROM pgsnowflake.list_unsupported_dependents(replacement)
    ) AS unsupported (object, problem)
    UNION
    SELECT 'error', object, problem, fix, '42501'
    FROM (
        SELECT description,
            format('needs a shadow table, which its owner may not create in schema %s', relnamespace::regnamespace),
            format('GRANT CREATE ON SCHEMA %s TO %s;', relnamespace::regnamespace, relowner::regrole)
        FROM replaced WHERE NOT has_schema_privilege(relowner, relnamespace, 'CREATE')
        UNION ALL
        SELECT description, 'must be recreated, and you do not own its table or may not reference the other',
            'Call it as a role that owns both tables, or as a superuser.'
        FROM foreign_key
        WHERE NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = conrelid), 'USAGE')
            OR EXISTS (SELECT FROM unnest(confkey) AS col WHERE NOT has_column_privilege(confrelid, col, 'REFERENCES'))
        UNION ALL
        SELECT format('publication %I', pubname), format('belongs to %s, and must get the new table', pubowner::regrole),
            'Call it as a member of that role, or as a superuser.'
        FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid
        WHERE prrelid = ANY (replacement.tables) AND NOT pg_has_role(pubowner, 'USAGE')
    ) AS missing (object, problem, fix)
    ORDER BY 2, 3
$$;
