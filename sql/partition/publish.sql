-- Keeps new partitions in logical replication, for src/ddl/partition.rs.

-- PARTITION OF would not copy a replica identity. It is the parent's, or if that has the default one, the sibling's.
CREATE OR REPLACE FUNCTION pgsnowflake.list_replica_identity_statements(rel oid, sibling oid, child regclass)
    RETURNS SETOF text STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s REPLICA IDENTITY %s', child, identity)
    FROM pg_class AS source, LATERAL (SELECT CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'i' THEN (
        SELECT format('USING INDEX %I', relname)
        FROM pg_index AS child_index
            JOIN pg_class ON oid = child_index.indexrelid
            JOIN pg_inherits ON inhrelid = child_index.indexrelid
            JOIN pg_index AS source_index ON source_index.indrelid = source.oid AND source_index.indisreplident
        WHERE child_index.indrelid = child AND inhparent IN (SELECT pg_partition_ancestors(source_index.indexrelid)))
        END) AS found (identity)
    WHERE source.oid IN (rel, sibling) AND relkind <> 'f' AND identity IS NOT NULL ORDER BY source.oid <> rel LIMIT 1
$$;

-- The statements that add `child` to the publications that do not have it yet, but have `sibling` or the default partition,
-- whose rows it takes over. It gets that partition's column list and row filter.
CREATE OR REPLACE FUNCTION pgsnowflake.list_publish_statements(rel regclass, sibling oid, child regclass) RETURNS SETOF text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT DISTINCT ON (pubname) pubname, pubowner, relation, prattrs, prqual
        FROM pgsnowflake.list_publications(ARRAY[sibling, pgsnowflake.find_default_partition(rel)])
            JOIN pg_publication ON pg_publication.oid = publication
            LEFT JOIN pg_publication_rel ON (prpubid, prrelid) = (publication, relation)
        WHERE publication NOT IN (SELECT publication FROM pgsnowflake.list_publications(ARRAY[child]))
        ORDER BY pubname, relation <> sibling
    LOOP
        IF NOT pg_has_role(member.pubowner, 'USAGE') THEN
            RAISE insufficient_privilege USING
                MESSAGE = format('must be owner of publication %I to add a partition to %s', member.pubname, rel),
                DETAIL = format('The publication has partition %s, and would miss the rows of the new one.',
                    member.relation::regclass),
                HINT = 'Call as a member of the publication''s owner, or publish the partitioned table itself.';
        END IF;
        RETURN NEXT format('ALTER PUBLICATION %I ADD TABLE %s%s%s', member.pubname, child,
            (SELECT ' (' || string_agg(quote_ident(attname), ', ') || ')' FROM pg_attribute
             WHERE attrelid = member.relation AND attnum = ANY (member.prattrs)),
            ' WHERE (' || pgsnowflake.call_with_path(pgsnowflake.get_callers_search_path(), 'pg_get_expr', member.relation,
                member.prqual) || ')');
    END LOOP;
END
$$;

-- A subscriber ignores a table until it is refreshed. Only a publication that sends rows as those of rel or an ancestor
-- needs nothing.
CREATE OR REPLACE FUNCTION pgsnowflake.report_publications(rel regclass, children oid[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text := array_to_string(children::regclass[], ', ');
    found record;
BEGIN
    FOR found IN
        SELECT pubname, bool_or(relation = ANY (children)) AS has_children
        FROM pgsnowflake.list_publications(ARRAY(SELECT pgsnowflake.list_inheritors(rel)))
            JOIN pg_publication ON oid = publication
        GROUP BY pubname, pubviaroot HAVING NOT (pubviaroot AND bool_or(relation = rel)) ORDER BY pubname
    LOOP
        IF found.has_children THEN
            RAISE NOTICE USING MESSAGE = format('subscribers of publication %I must add %s', found.pubname, names),
                DETAIL = 'A subscriber receives none of their rows until then.' || CASE
                    WHEN (SELECT relrowsecurity FROM pg_class WHERE oid = children[1])
                    THEN ' They have row security, so the role that it connects as needs BYPASSRLS to copy them.'
                    ELSE '' END,
                HINT = 'On each subscriber, create those tables and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.';
        ELSE
            RAISE WARNING USING
                MESSAGE = format('publication %I has some partitions of %s, but not %s', found.pubname, rel, names),
                DETAIL = 'A new partition joins only the publications of the latest partition and of the default partition.',
                HINT = 'If it should have them, run ALTER PUBLICATION ... ADD TABLE.';
        END IF;
    END LOOP;
END
$$;

-- With no partition left in a publication, later partitions have no sibling to follow into it.
CREATE OR REPLACE FUNCTION pgsnowflake.warn_of_emptied_publications(rel regclass, expired oid[]) RETURNS void
    STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    emptied name;
BEGIN
    FOR emptied IN
        SELECT pubname
        FROM pgsnowflake.list_publications(rel::oid || ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = rel))
            JOIN pg_publication ON oid = publication
        GROUP BY pubname HAVING bool_and(relation = ANY (expired)) ORDER BY pubname
    LOOP
        RAISE WARNING USING
            MESSAGE = format('publication %I loses its last partition of %s, and will get no new one', emptied, rel),
            HINT = 'If it should get them, add the latest partition with ALTER PUBLICATION ... ADD TABLE.';
    END LOOP;
END
$$;
