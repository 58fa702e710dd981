-- The statements that replace the tables with their shadows. They are generated before the first of them runs, from the
-- originals, whose names the shadows take. None reads a row.

-- Recreates the identity of a column that is not widened, with its sequence's name, state, grants and comment.
CREATE OR REPLACE FUNCTION pgsnowflake.list_identity_copy_statements(sequence regclass, rel regclass, col name,
        kind "char")
    RETURNS SETOF text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s START %s INCREMENT %s '
            'MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE); ALTER SEQUENCE %4$s SET %11$sLOGGED;', rel, col,
        CASE kind WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, sequence, seqstart, seqincrement, seqmin, seqmax,
        seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END, CASE relpersistence WHEN 'u' THEN 'UN' END)
    FROM pg_sequence JOIN pg_class ON oid = seqrelid WHERE seqrelid = sequence;
    RETURN QUERY EXECUTE format(
        'SELECT format(''SELECT pg_catalog.setval(%%L, %%L, %%L);'', $1, last_value, is_called) FROM %s', sequence)
    USING sequence;
    RETURN QUERY SELECT pgsnowflake.list_grant_statements(pg_class) FROM pg_class WHERE oid = sequence;
    RETURN QUERY SELECT pgsnowflake.list_comment_statements('pg_class'::regclass, sequence);
END
$$;

-- Gives the renamed shadow what the table has beyond its rows, its foreign keys, and what a type change recreates.
CREATE OR REPLACE FUNCTION pgsnowflake.list_table_statements(rel regclass)
    RETURNS TABLE (statement text, owner oid) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    original pg_class := (SELECT pg_class FROM pg_class WHERE oid = rel);
    path text := pgsnowflake.get_callers_search_path();
BEGIN
    RETURN QUERY
    SELECT definition, original.relowner FROM (
        SELECT format('ALTER TABLE %s %s;', rel, concat_ws(', ', 'RESET (autovacuum_enabled)',
            'SET (' || pgsnowflake.format_options(original.reloptions) || ')',
            CASE WHEN original.relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END || ' ROW LEVEL SECURITY',
            CASE WHEN original.relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
            'REPLICA IDENTITY ' || CASE original.relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END,
            (SELECT string_agg(format('ALTER COLUMN %I SET DEFAULT %s', attname,
                    pgsnowflake.call_with_path(path, 'pg_get_expr', rel, adbin)), ', ')
             FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
             WHERE adrelid = rel AND attgenerated = '')))
        UNION ALL
        SELECT format('ALTER INDEX %s.pgsnowflake_index_%s RENAME TO %I;', relnamespace::regnamespace, oid, relname)
        FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = rel
        UNION ALL
        SELECT CASE contype WHEN 'c' THEN pgsnowflake.format_constraint(oid, rel::text, conname) ELSE
            format('ALTER TABLE %s ADD CONSTRAINT %I %s USING INDEX %2$I%4$s%5$s', rel, conname,
                CASE contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END,
                CASE WHEN condeferrable THEN ' DEFERRABLE' END, CASE WHEN condeferred THEN ' INITIALLY DEFERRED' END)
            END || ';'
        FROM pg_constraint
        WHERE conrelid = rel AND (contype = 'c' AND NOT convalidated
            OR contype IN ('p', 'u') AND NOT (SELECT indisexclusion FROM pg_index WHERE indexrelid = conindid))
        UNION ALL
        SELECT pgsnowflake.call_with_path(path, 'pg_get_statisticsobjdef', oid) || ';'
        FROM pg_statistic_ext WHERE stxrelid = rel
    ) AS part (definition);
    RETURN QUERY
    SELECT details.*, NULL::oid FROM (
        SELECT pgsnowflake.list_index_statements(indexrelid) FROM pg_index WHERE indrelid = rel
        UNION ALL SELECT pgsnowflake.list_statistics_statements(oid) FROM pg_statistic_ext WHERE stxrelid = rel
        UNION ALL SELECT pgsnowflake.list_comment_statements('pg_class'::regclass, rel)
        UNION ALL
        SELECT pgsnowflake.list_comment_statements(tableoid, oid)
        FROM pg_constraint WHERE conrelid = rel AND contype IN ('c', 'n')
        UNION ALL SELECT pgsnowflake.list_grant_statements(original)
    ) AS details;
    RETURN QUERY
    SELECT format('ALTER PUBLICATION %I ADD TABLE ONLY %s%s%s;', pubname, rel,
        (SELECT ' (' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')'
         FROM pg_attribute WHERE attrelid = rel AND attnum = ANY (prattrs)),
        ' WHERE (' || pgsnowflake.call_with_path(path, 'pg_get_expr', rel, prqual) || ')'), NULL::oid
    FROM pg_publication_rel JOIN pg_publication ON pg_publication.oid = prpubid WHERE prrelid = rel;
END
$$;

-- DROP TABLE is RESTRICT, which proves that no dependent was missed. A foreign key is validated after the swap has
-- committed. Until then its comment starts with a marker, so that a later call can find it.
CREATE OR REPLACE FUNCTION pgsnowflake.list_swap_statements(replacement pgsnowflake.type_change)
    RETURNS TABLE (statement text, owner oid) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables regclass[] := ARRAY(SELECT DISTINCT unnest(replacement.tables) ORDER BY 1);
    foreign_keys pg_constraint[] := ARRAY(SELECT pgsnowflake.list_foreign_keys(tables));
BEGIN
    RETURN QUERY
    SELECT steps.*, NULL::oid FROM (
        SELECT pgsnowflake.list_drop_statements(replacement)
        UNION ALL
        SELECT format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::regclass, conname)
        FROM unnest(foreign_keys) WHERE conrelid <> ALL (tables)
        UNION ALL
        SELECT format('ALTER SEQUENCE %s OWNED BY %s.%I;', sequence, pgsnowflake.format_work_name(rel, 'shadow'), col)
        FROM pgsnowflake.list_owned_sequences(tables) WHERE identity_kind IS NULL
        UNION ALL
        SELECT format('DROP TABLE %s RESTRICT;', array_to_string(tables, ', '))
        UNION ALL
        SELECT concat(
            CASE WHEN pgsnowflake.format_key_match(oid) IS NULL
                THEN format('DROP INDEX %s;', pgsnowflake.format_work_name(oid, 'hash')) END,
            format('ALTER TABLE %s RENAME TO %I;', pgsnowflake.format_work_name(oid, 'shadow'), relname))
        FROM pg_class WHERE oid = ANY (tables)
        UNION ALL
        SELECT pgsnowflake.list_identity_copy_statements(sequence, rel, col, identity_kind)
        FROM pgsnowflake.list_owned_sequences(tables) WHERE identity_kind IS NOT NULL
    ) AS steps;
    RETURN QUERY SELECT step.* FROM unnest(tables) AS rel, pgsnowflake.list_table_statements(rel) AS step;
    RETURN QUERY
    SELECT format('%s%s; COMMENT ON CONSTRAINT %I ON %s IS %L;',
        pgsnowflake.format_constraint(oid, conrelid::regclass::text, conname),
        CASE WHEN convalidated THEN ' NOT VALID' END, conname, conrelid::regclass,
        nullif(concat(CASE WHEN convalidated THEN '@UNVALIDATED_MARKER@' END,
            obj_description(oid, 'pg_constraint')), '')), NULL::oid
    FROM unnest(foreign_keys);
    RETURN QUERY SELECT * FROM pgsnowflake.list_recreate_statements(replacement);
END
$$;
