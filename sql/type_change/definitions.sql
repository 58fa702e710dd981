-- The statements that recreate an object as it is now.

-- Options as WITH and SET spell them, or null if there are none.
CREATE OR REPLACE FUNCTION pgsnowflake.format_options(options text[], prefix text DEFAULT '') RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format('%s%I = %L', prefix, option_name, option_value), ', ') FROM pg_options_to_table(options)
$$;

-- The comments on an object and its columns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_comment_statements(class oid, object oid) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('COMMENT ON %s %s IS %L;', CASE WHEN objsubid > 0 THEN 'COLUMN'
            WHEN type = 'table constraint' THEN 'CONSTRAINT'
            WHEN type = 'statistics object' THEN 'STATISTICS'
            ELSE upper(type COLLATE "C") END, identity, description)
    FROM pg_description, pg_identify_object(classoid, objoid, objsubid)
    WHERE (classoid, objoid) = (class, object) ORDER BY objsubid;
END
$$;

-- The search_path that definitions are printed for and recreated with.
--
-- pg_catalog alone would keep any other function from matching a wider argument. But IS DISTINCT FROM, NULLIF, CASE and
-- USING have no way to name an operator's schema, and without that schema citext would be compared as text. And a
-- user's event trigger or index function needs the caller's path. check_bindings covers those schemas' functions.
CREATE OR REPLACE FUNCTION pgsnowflake.get_definition_path(change pgsnowflake.type_change) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(', ', CASE WHEN pgsnowflake.has_user_code(change.views) OR EXISTS (
            SELECT FROM pg_event_trigger JOIN pg_proc ON pg_proc.oid = evtfoid
            WHERE evtenabled <> 'D' AND pronamespace <> 'pgsnowflake'::regnamespace)
        THEN nullif(pgsnowflake.get_callers_search_path(), '') ELSE 'pg_catalog' END,
        string_agg(DISTINCT schema::regnamespace::text, ', '))
    FROM pgsnowflake.list_bindings(change) WHERE is_operator
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.format_set_path(path text) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT pg_catalog.set_config(''search_path'', %L, false);', path)
$$;

-- The role to create an object of rel as, or null for the caller. Creating one only parses its constants. That runs
-- the constraints of a domain inside an array, a row or a range.
CREATE OR REPLACE FUNCTION pgsnowflake.find_definition_owner(class oid, object oid, rel oid) RETURNS oid
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT relowner FROM pg_class WHERE oid = rel AND EXISTS (
        SELECT FROM (
            SELECT class, object
            UNION ALL
            SELECT tableoid, oid FROM pg_rewrite WHERE (class, object) = ('pg_class'::regclass, ev_class)
        ) AS part (classid, objid) JOIN pg_depend USING (classid, objid)
            JOIN pg_type ON (pg_type.tableoid, pg_type.oid) = (refclassid, refobjid)
        WHERE objsubid = 0 AND typtype <> 'd' AND pgsnowflake.can_contain_domain(refobjid))
$$;

-- The access method, options and tablespace of a relation, as its CREATE statement has them.
CREATE OR REPLACE FUNCTION pgsnowflake.format_storage_clause(relation pg_catalog.pg_class) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat((SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relation.relam),
        ' WITH (' || nullif(concat_ws(', ', pgsnowflake.format_options(relation.reloptions),
            (SELECT pgsnowflake.format_options(reloptions, 'toast.') FROM pg_class WHERE oid = relation.reltoastrelid)), '')
        || ')', (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = relation.reltablespace));
END
$$;

-- The CREATE statement of a view, materialized view, policy or trigger.
CREATE OR REPLACE FUNCTION pgsnowflake.format_definition(class oid, object oid, path text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF class = 'pg_trigger'::regclass THEN
        RETURN pgsnowflake.call_with_path(path, 'pg_get_triggerdef', object) || ';';
    ELSIF class = 'pg_policy'::regclass THEN
        RETURN format('CREATE POLICY %I ON %s%s FOR %s TO %s%s%s;', polname, polrelid::regclass,
            CASE WHEN NOT polpermissive THEN ' AS RESTRICTIVE' END,
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE'
                ELSE 'ALL' END,
            (SELECT string_agg(pgsnowflake.format_role(role), ', ') FROM unnest(polroles) AS role),
            ' USING (' || pgsnowflake.call_with_path(path, 'pg_get_expr', polrelid, polqual) || ')',
            ' WITH CHECK (' || pgsnowflake.call_with_path(path, 'pg_get_expr', polrelid, polwithcheck) || ')')
        FROM pg_policy WHERE oid = object;
    ELSE
        RETURN format('CREATE %sVIEW %s%s AS%s%s;', CASE WHEN relkind = 'm' THEN 'MATERIALIZED ' END,
            oid::regclass, pgsnowflake.format_storage_clause(view),
            rtrim(pgsnowflake.call_with_path(path, 'pg_get_viewdef', object), ';'),
            CASE WHEN relkind = 'm' THEN ' WITH NO DATA' END)
        FROM pg_class AS view WHERE oid = object;
    END IF;
END
$$;

-- What CREATE INDEX omits, and what ALTER COLUMN TYPE does not preserve of an index that it rebuilds.
CREATE OR REPLACE FUNCTION pgsnowflake.list_index_statements(index regclass) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT statement
    FROM pg_index JOIN pg_class ON oid = indexrelid, unnest(ARRAY[
        (SELECT format('ALTER INDEX %s SET TABLESPACE %I;', index, spcname) FROM pg_tablespace WHERE oid = reltablespace),
        CASE WHEN relispartition AND relkind = 'i' AND reloptions IS NOT NULL
            THEN format('ALTER INDEX %s SET (%s);', index, pgsnowflake.format_options(reloptions)) END,
        CASE WHEN indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I;', indrelid::regclass, relname) END,
        CASE WHEN indisreplident
            THEN format('ALTER TABLE ONLY %s REPLICA IDENTITY USING INDEX %I;', indrelid::regclass, relname) END
    ] || ARRAY(
        SELECT format('ALTER INDEX %s ALTER COLUMN %s SET STATISTICS %s;', index, attnum, attstattarget)
        FROM pg_attribute WHERE attrelid = index AND attstattarget >= 0 ORDER BY attnum
    ) || ARRAY(
        SELECT pgsnowflake.list_comment_statements(pg_class.tableoid, index)
        UNION ALL
        SELECT pgsnowflake.list_comment_statements(tableoid, oid)
        FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, index) AND contype <> 'f'
    )) AS statement
    WHERE indexrelid = index AND statement IS NOT NULL;
END
$$;

-- Likewise for a statistics object.
CREATE OR REPLACE FUNCTION pgsnowflake.list_statistics_statements(object oid) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER STATISTICS %s.%I %s;', stxnamespace::regnamespace, stxname, action)
    FROM pg_statistic_ext,
        unnest(ARRAY['SET STATISTICS ' || nullif(stxstattarget, -1), 'OWNER TO ' || stxowner::regrole]) AS action
    WHERE oid = object AND action IS NOT NULL
    UNION ALL
    SELECT pgsnowflake.list_comment_statements('pg_statistic_ext'::regclass, object)
$$;

-- Gives the columns of `target` the statistics and storage settings of those of `rel`.
CREATE OR REPLACE FUNCTION pgsnowflake.list_column_statements(rel oid, target text) RETURNS SETOF text
    STABLE ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I SET %s;', target, attname, setting)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid, unnest(ARRAY[
        'STATISTICS ' || nullif(attstattarget, -1),
        -- Some servers store an option of their own there too.
        (SELECT '(' || string_agg(option, ', ') || ')' FROM unnest(attoptions) AS option WHERE option ~ '^n_distinct'),
        'STORAGE ' || CASE nullif(attstorage, typstorage)
            WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
        'COMPRESSION ' || CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END
    ]) AS setting
    WHERE attrelid = rel AND attnum > 0 AND setting IS NOT NULL;
END
$$;

-- A view or an empty materialized view, with all that is dropped with it other than its triggers.
CREATE OR REPLACE FUNCTION pgsnowflake.list_view_statements(view regclass, path text)
    RETURNS TABLE (statement text, owner oid) STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT pgsnowflake.format_definition('pg_class'::regclass, view, path),
        pgsnowflake.find_definition_owner('pg_class'::regclass, view, view);
    -- Before any index is created, since an index's functions run as the owner.
    RETURN QUERY
    SELECT format('ALTER TABLE %s OWNER TO %s;', view, relowner::regrole), NULL::oid FROM pg_class WHERE oid = view;
    RETURN QUERY
    SELECT definition, pgsnowflake.find_definition_owner(class, object, view)
    FROM (
        SELECT pg_attrdef.tableoid, oid, format('ALTER VIEW %s ALTER COLUMN %I SET DEFAULT %s;', view, attname,
            pgsnowflake.call_with_path(path, 'pg_get_expr', view, adbin))
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = view
        UNION ALL
        SELECT 'pg_class'::regclass, indexrelid, pgsnowflake.call_with_path(path, 'pg_get_indexdef', indexrelid) || ';'
        FROM pg_index WHERE indrelid = view
        UNION ALL
        SELECT tableoid, oid, pgsnowflake.call_with_path(path, 'pg_get_statisticsobjdef', oid) || ';'
        FROM pg_statistic_ext WHERE stxrelid = view
    ) AS part (class, object, definition) ORDER BY object;
    RETURN QUERY
    SELECT details.*, NULL::oid
    FROM (
        SELECT pgsnowflake.list_column_statements(view, view::text)
        UNION ALL SELECT pgsnowflake.list_index_statements(indexrelid) FROM pg_index WHERE indrelid = view
        UNION ALL SELECT pgsnowflake.list_statistics_statements(oid) FROM pg_statistic_ext WHERE stxrelid = view
        UNION ALL SELECT pgsnowflake.list_comment_statements('pg_class'::regclass, view)
        UNION ALL SELECT pgsnowflake.list_grant_statements(pg_class) FROM pg_class WHERE oid = view
    ) AS details;
END
$$;
