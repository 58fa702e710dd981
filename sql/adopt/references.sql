-- Finds the columns that store a key with no foreign key, and are too narrow for its IDs.
--
-- The evidence is a column's name, its table's shape and its values. The first two are matched against all tables, adopted
-- or not, and only the best match counts. Every match is a hash join, so the cost is linear in tables plus keys. The
-- planner cannot estimate these joins, so they have the same settings as in columns.sql. The functions that are called for
-- one column enable nested loops again.
--
-- A key_index is a subscript of plan.keys.

-- The words of a name, in lower case and joined by underscores, so that PostId and post_id are equal.
CREATE OR REPLACE FUNCTION pgsnowflake.to_snake_case(name text) RETURNS text
    IMMUTABLE STRICT
    RETURN pg_catalog.btrim(pg_catalog.lower(
        pg_catalog.regexp_replace(name COLLATE "C", '(?<=[a-z0-9])(?=[A-Z])|[ _-]+'::text, '_'::text, 'g'::text)),
        '_'::text);

-- The tables that can be referenced or hold a reference.
CREATE OR REPLACE FUNCTION pgsnowflake.list_user_tables() RETURNS TABLE (rel oid, schema oid, words text[])
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT oid, relnamespace, string_to_array(pgsnowflake.to_snake_case(relname), '_') FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f') AND relpersistence <> 't' AND NOT relispartition
$$;

-- The columns that are known to store each generated key.
CREATE OR REPLACE FUNCTION pgsnowflake.list_known_references(plan pgsnowflake.adoption_plan)
    RETURNS TABLE (rel oid, attnum smallint, key_index integer, is_key boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT ON (stored.rel, stored.attnum) stored.rel, stored.attnum, ordinality::integer,
        (stored.rel, stored.attnum) = (key.rel, key.attnum)
    FROM unnest(plan.keys) WITH ORDINALITY AS key, LATERAL (
        SELECT unnest(key.key_tables), unnest(key.key_columns)) AS stored (rel, attnum)
    WHERE NOT is_widened_only ORDER BY stored.rel, stored.attnum, ordinality
$$;

-- Each column of a foreign key, with the column that it references.
CREATE OR REPLACE FUNCTION pgsnowflake.list_foreign_key_columns()
    RETURNS TABLE (rel oid, attnum smallint, col name, target oid, target_col name, is_composite boolean)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    SELECT conrelid, own.attnum, own.attname, confrelid, referenced.attname, cardinality(conkey) > 1
    FROM (
        SELECT conrelid, confrelid, conkey, unnest(conkey) AS own_attnum, unnest(confkey) AS referenced_attnum
        FROM pg_constraint WHERE contype = 'f' AND conparentid = 0) AS pair
        JOIN pg_attribute AS own ON (own.attrelid, own.attnum) = (conrelid, own_attnum)
        JOIN pg_attribute AS referenced ON (referenced.attrelid, referenced.attnum) = (confrelid, referenced_attnum)
$$;

-- The stems by which a column's name can refer to a table: each run of the table's last words, concatenated, and shortened
-- by cut_length letters. So blog_entries has blogentries, entries and entr, which entry_id matches by its common prefix.
CREATE OR REPLACE FUNCTION pgsnowflake.list_table_stems()
    RETURNS TABLE (rel oid, schema oid, stem text, is_partial boolean, cut_length integer)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT rel, schema, left(phrase, length(phrase) - cut_length), first > 1, cut_length
    FROM pgsnowflake.list_user_tables(), generate_subscripts(words, 1) AS first,
        array_to_string(words[first:], '') AS phrase,
        generate_series(0, greatest(length(substring(words[cardinality(words)] FROM '[^0-9]*$')) - 3,
            (words[cardinality(words)] ~ '[^0-9]{3}$')::integer)) AS cut_length
$$;

-- A column's name without the word "id" at either end. Since `valid` only ends in those letters, a name can have two
-- readings.
CREATE OR REPLACE FUNCTION pgsnowflake.parse_column_name(name text) RETURNS TABLE (words text[], has_id boolean)
    IMMUTABLE STRICT ROWS 1 LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    whole text := pgsnowflake.to_snake_case(name);
    stripped text := regexp_replace(whole, '^(id|fk)_|(^|_)(ids?|fk|pk|key)_?[0-9]*$', '', 'g');
BEGIN
    words := string_to_array(stripped, '_');
    has_id := stripped <> whole;
    RETURN NEXT;
    IF NOT has_id AND whole ~ '[^_]{3}ids?$' THEN
        words := string_to_array(regexp_replace(whole, 'ids?$', ''), '_');
        has_id := true;
        RETURN NEXT;
    END IF;
END
$$;

-- The best match of each candidate's name. key_index is null if that is not an adopted key, and is_ambiguous if several
-- adopted keys match equally. `needs` is what the column's values must add: nothing, no refutation, or a confirmation.
-- A name that matches no adopted key at all is skipped, unless it is among suspect_columns.
CREATE OR REPLACE FUNCTION pgsnowflake.list_name_matches(plan pgsnowflake.adoption_plan, candidate_tables oid[],
        candidate_columns name[], generated_tables oid[], generated_columns name[], suspect_columns name[])
    RETURNS TABLE (rel oid, col name, key_index integer, is_ambiguous boolean, needs text, evidence text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH known AS MATERIALIZED (
        SELECT * FROM pgsnowflake.list_known_references(plan)
    ), table_key AS MATERIALIZED (
        -- A reference to a table is one to its key, or to a primary key that references the key.
        SELECT DISTINCT ON (rel) rel, key_index, CASE WHEN is_key THEN attnum END AS attnum FROM known
        WHERE is_key OR (rel, ARRAY[attnum]) IN (SELECT conrelid, conkey FROM pg_constraint WHERE contype = 'p')
        ORDER BY rel, is_key DESC, attnum
    ), example AS MATERIALIZED (
        -- The columns whose names show what such a name means in this database. A tenant_id that references another
        -- tenant_id, or a part of a composite key, does not show where its values come from.
        SELECT DISTINCT rel, attnum, col, target FROM pgsnowflake.list_foreign_key_columns()
        WHERE col <> target_col AND NOT is_composite OR (rel, attnum) IN (SELECT rel, attnum FROM known)
        UNION ALL
        SELECT attrelid, attnum, attname, attrelid
        FROM pg_attribute JOIN unnest(generated_tables, generated_columns) AS generated (attrelid, attname)
            USING (attrelid, attname)
    ), reading AS MATERIALIZED (
        SELECT col, words, has_id, ordinality = 1 AS is_literal
        FROM (SELECT unnest(candidate_columns) UNION SELECT col FROM example) AS names (col),
            pgsnowflake.parse_column_name(col) WITH ORDINALITY
        WHERE words <> '{}'
    ), table_stem AS MATERIALIZED (
        SELECT * FROM pgsnowflake.list_table_stems() LEFT JOIN table_key USING (rel)
    ), entry (stem, schema, rank, cut_length, key_index, rel, attnum, target) AS MATERIALIZED (
        -- A lower rank is a better match: 0 is a whole name, 2 a table's last words, and 3 an abbreviation. A completed name
        -- will rank 1, and the name of columns that reference different tables 1.5.
        SELECT stem, schema, CASE WHEN cut_length > 3 THEN 3 WHEN is_partial THEN 2 ELSE 0 END, cut_length, key_index,
            rel, 0, rel
        FROM table_stem
        UNION ALL
        -- order_no, for orders.no
        SELECT stem || array_to_string(words, ''), schema, 0, 0, key_index, rel, 0, rel
        FROM table_stem JOIN example USING (rel, attnum) JOIN reading USING (col)
        WHERE NOT has_id AND NOT is_partial AND cut_length <= 3
        UNION ALL
        SELECT array_to_string(reading.words, ''), schema, 0, 0, key_index, rel, attnum, target
        FROM example JOIN reading USING (col) JOIN pgsnowflake.list_user_tables() USING (rel)
            LEFT JOIN known USING (rel, attnum)
        WHERE is_literal AND reading.words <> '{parent}'
    ), phrase AS MATERIALIZED (
        -- Each run of a name's last words, also without its last letter.
        SELECT col, words[:first - 1] AS qualifier, has_id, is_cut, length(whole) AS match_length,
            left(whole, length(whole) - is_cut::integer) AS stem
        FROM reading, generate_subscripts(words, 1) AS first, array_to_string(words[first:], '') AS whole,
            unnest(ARRAY[false, true]) AS is_cut
        WHERE NOT is_cut OR whole ~ '[^0-9]{4}$'
    ), candidate AS MATERIALIZED (
        -- Unless its name has "id", a column with a default or of another type than integer is rarely a reference.
        SELECT rel, col, schema, words AS table_words, typcategory = 'A' AS is_array,
            atthasdef OR typcategory = 'S'
                OR typoutput IN ('float4out'::regproc, 'float8out'::regproc, 'numeric_out'::regproc) AS needs_id
        FROM unnest(candidate_tables, candidate_columns) AS given (rel, col) JOIN pgsnowflake.list_user_tables() USING (rel)
            JOIN pg_attribute ON (attrelid, attname) = (rel, col) JOIN pg_type ON pg_type.oid = atttypid
        WHERE col IN (
            SELECT col FROM phrase WHERE stem = 'parent' OR stem IN (SELECT stem FROM entry WHERE key_index IS NOT NULL)
            UNION SELECT unnest(suspect_columns))
    ), probe AS MATERIALIZED (
        -- The first words of the column's own table can complete its name: type_id in artists is for artist_types.
        SELECT rel, col, is_array, needs_id, qualifier, has_id, is_cut, match_length, prefix || stem AS stem,
            prefix <> '' AS is_completed, scope
        FROM candidate JOIN phrase USING (col), unnest(ARRAY[schema, 0]) AS scope, LATERAL (
            SELECT ''
            UNION ALL
            SELECT unnest(ARRAY[prefix, left(prefix, -1)])
            FROM generate_subscripts(table_words, 1) AS last, array_to_string(table_words[:last], '') AS prefix
            WHERE qualifier = '{}') AS context (prefix)
    ), vote AS MATERIALIZED (
        -- Equal entries vote, within each schema and overall, which is scope 0.
        SELECT stem, coalesce(schema, 0) AS scope, rank, cut_length, attnum = 0 AS is_table,
            CASE WHEN 2 * count(key_index) >= count(*) THEN min(key_index) END AS key_index,
            (min(key_index) < max(key_index)) IS TRUE AS is_ambiguous, min(target) < max(target) AS is_disputed,
            (min(ARRAY[coalesce(key_index, 2147483647), rel::bigint, attnum]))[2:] AS source
        FROM entry WHERE stem IN (SELECT stem FROM probe)
        GROUP BY stem, rank, cut_length, attnum = 0, GROUPING SETS ((schema), ())
    ), matched AS (
        SELECT rel, col, match_length,
            CASE WHEN is_completed THEN 1 WHEN is_disputed AND NOT is_table THEN 1.5 ELSE rank END AS rank,
            length(stem) + is_cut::integer AS stem_length, scope = 0 AS is_global, cut_length + is_cut::integer AS distance,
            is_table, key_index, is_ambiguous, CASE
                WHEN has_id AND qualifier = '{}' AND rank = 0 AND NOT is_ambiguous THEN 'nothing'
                WHEN has_id AND (qualifier = '{}' OR rank = 0) THEN 'no refutation'
                -- Without "id", a name can as well be that of a count or a position, as comments and sort_order are.
                WHEN needs_id OR rank > 0 OR qualifier NOT IN ('{}', '{parent}') THEN 'confirmation'
                WHEN is_table AND NOT is_array AND (cut_length > 1 AND NOT is_cut OR cut_length = 0 AND col ~* 's$')
                    THEN 'confirmation'
                ELSE 'no refutation' END AS needs, source
        FROM probe JOIN vote USING (stem, scope)
        WHERE (NOT is_cut OR cut_length = 3 OR is_array AND cut_length = 0) AND (NOT is_completed OR is_table AND rank = 0)
            AND (rank < 3 OR has_id)
            -- tag_id in post_tags is not about that table.
            AND (source <> ARRAY[rel::bigint, 0] OR qualifier <> '{}' OR has_id AND rank = 0 AND NOT is_completed)
        UNION ALL
        SELECT rel, col, length('parent'), 1, 0, false, 0, true, key_index, false,
            CASE WHEN needs_id AND NOT has_id THEN 'confirmation' ELSE 'no refutation' END, NULL
        FROM candidate JOIN reading USING (col) LEFT JOIN table_key USING (rel) WHERE words = '{parent}'
    )
    SELECT DISTINCT ON (rel, col) rel, col, key_index, is_ambiguous, needs, CASE
        WHEN key_index IS NULL THEN NULL
        WHEN source IS NULL THEN 'it is named like a reference to its own table'
        WHEN is_table THEN format('its name matches table %s', source[1]::regclass)
        ELSE format('its name matches %s, which stores that key',
            pg_describe_object('pg_class'::regclass, source[1]::oid, source[2]::integer)) END
    FROM matched ORDER BY rel, col, match_length DESC, rank, stem_length DESC, is_global, distance, is_table, needs DESC
$$;

-- The candidates in tables that have most of the columns of a table with a generated key, including that key: history,
-- audit and archive tables. key_index is null for the copy of a key that is not adopted.
CREATE OR REPLACE FUNCTION pgsnowflake.list_shape_matches(plan pgsnowflake.adoption_plan, candidate_tables oid[],
        candidate_columns name[], generated_tables oid[], generated_columns name[])
    RETURNS TABLE (rel oid, col name, key_index integer, evidence text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH shape AS MATERIALIZED (
        SELECT * FROM pgsnowflake.list_user_tables() JOIN (
            SELECT attrelid, array_agg(attname) FROM pg_attribute
            WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped GROUP BY attrelid
        ) AS found (rel, columns) USING (rel)
    ), generated (rel, col) AS MATERIALIZED (
        SELECT * FROM unnest(generated_tables, generated_columns)
    ), copy AS MATERIALIZED (
        SELECT rel, col, schema, words, columns FROM shape, unnest(columns) AS col
        WHERE rel IN (SELECT unnest(candidate_tables)) AND col IN (SELECT col FROM generated)
            AND NOT EXISTS (SELECT FROM generated WHERE (generated.rel, generated.col) = (shape.rel, col.col))
    ), term AS MATERIALIZED (
        -- Comparing all pairs would be quadratic. So a copy is compared only with the tables whose name it contains, or
        -- with which it shares a column, if few others in the schema or overall (scope 0) have that name or column.
        SELECT col, term, is_name, scope, array_agg(rel) AS originals
        FROM generated JOIN shape USING (rel) JOIN (
            SELECT rel, stem, true FROM pgsnowflake.list_table_stems()
            WHERE NOT is_partial AND cut_length <= 3 AND EXISTS (TABLE copy)
            UNION ALL
            SELECT rel, unnest(columns)::text, false FROM shape) AS terms (rel, term, is_name) USING (rel),
            unnest(ARRAY[schema, 0]) AS scope
        WHERE col IN (SELECT col FROM copy) AND (is_name OR term <> col)
        GROUP BY col, term, is_name, scope HAVING count(*) <= 3
    ), probe AS MATERIALIZED (
        SELECT rel, col, terms.*, scope FROM copy, unnest(ARRAY[schema, 0]) AS scope, LATERAL (
            SELECT left(phrase, length(phrase) - cut_length), true
            FROM generate_subscripts(words, 1) AS first, generate_series(first, cardinality(words)) AS last,
                array_to_string(words[first:last], '') AS phrase,
                generate_series(0, (phrase ~ '[^0-9]{4}$')::integer) AS cut_length
            UNION ALL
            SELECT unnest(columns)::text, false) AS terms (term, is_name)
    ), pair AS MATERIALIZED (
        SELECT rel, col, original, bool_or(is_name) AS is_named
        FROM probe JOIN term USING (col, term, is_name, scope), unnest(originals) AS original
        WHERE original <> rel GROUP BY rel, col, original
    ), best AS MATERIALIZED (
        SELECT DISTINCT ON (pair.rel) pair.rel, col AS key_col, original, shared_count, column_count
        FROM pair JOIN shape AS copy USING (rel) JOIN shape AS source ON source.rel = original, LATERAL (
            SELECT count(*) FILTER (WHERE name = ANY (copy.columns)), count(*) FROM unnest(source.columns) AS name
        ) AS counts (shared_count, column_count)
        WHERE CASE
            -- A table with its own primary key and little else is usually a list of codes, and no copy.
            WHEN (pair.rel, col) IN (
                SELECT conrelid, attname FROM pg_constraint JOIN pg_attribute ON (attrelid, attnum) = (conrelid, conkey[1])
                WHERE contype = 'p' AND cardinality(conkey) = 1)
                THEN shared_count = column_count AND shared_count >= CASE WHEN is_named THEN 2 ELSE 4 END
            WHEN is_named THEN shared_count > 0.5 * column_count
            ELSE shared_count >= greatest(0.75 * column_count, 3) END
        ORDER BY pair.rel, shared_count DESC, is_named DESC, column_count, copy.schema <> source.schema, original
    )
    SELECT best.rel, col, key_index,
        format('its table has %s of the %s columns of %s', shared_count, column_count, original::regclass)
    FROM best JOIN unnest(candidate_tables, candidate_columns) AS candidate (rel, col) USING (rel)
        JOIN pg_attribute ON (attrelid, attname) = (original, col)
        LEFT JOIN pgsnowflake.list_known_references(plan) AS known
            ON (known.rel, known.attnum) = (attrelid, pg_attribute.attnum)
    WHERE key_index IS NOT NULL OR col = key_col
$$;

-- Returns a query's first value, or null if it needs a lock that is not free, or a relation that is gone or forbidden. It
-- runs in a subtransaction that is rolled back, so it keeps no lock.
CREATE OR REPLACE FUNCTION pgsnowflake.try_query(query text) RETURNS cstring
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_try_query';

-- Returns null unless the caller has the privileges of the table's owner, from whom no policy hides a row. So the result
-- shows nothing that the caller could not read, and the table's functions gain no privilege.
CREATE OR REPLACE FUNCTION pgsnowflake.try_query_as_owner(rel oid, query text) RETURNS text
    STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_tidscan = on
    SET enable_indexscan = on SET enable_nestloop = on SET jit = off AS $$
    SELECT pgsnowflake.try_query(format('SELECT pgsnowflake.query_as_owner(%L, %L)', rel, query))::text FROM pg_class
    WHERE oid = rel AND pg_has_role(relowner, 'USAGE') AND pgsnowflake.can_owner_read_all_rows(rel)
$$;

-- The values that ANALYZE has recorded for these tables' columns, as far as the caller may read them, separated by commas.
CREATE OR REPLACE FUNCTION pgsnowflake.list_analyzed_values(tables oid[], columns name[])
    RETURNS TABLE (rel oid, col name, sample text)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    SELECT DISTINCT ON (rel, col) rel, col,
        concat_ws(',', btrim(most_common_vals::text, '{}'), btrim(histogram_bounds::text, '{}'))
    FROM unnest(tables, columns) AS given (rel, col)
        JOIN pg_class ON pg_class.oid = rel JOIN pg_namespace ON pg_namespace.oid = relnamespace
        JOIN pg_stats ON (schemaname, tablename, attname) = (nspname, relname, col)
    ORDER BY rel, col, inherited DESC
$$;

-- The values in the first pages of a table, or of its largest partition, separated by commas.
CREATE OR REPLACE FUNCTION pgsnowflake.sample_column(rel oid, col name) RETURNS text
    STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
DECLARE
    leaf regclass := (
        SELECT oid FROM pg_class WHERE oid = ANY (ARRAY(SELECT pgsnowflake.list_inheritors(rel))) AND relkind = 'r'
        ORDER BY relpages DESC, oid LIMIT 1);
BEGIN
    RETURN pgsnowflake.try_query_as_owner(leaf, format(
        'SELECT pg_catalog.string_agg(DISTINCT %I::pg_catalog.text, '','') FROM ONLY %s '
        'WHERE ctid OPERATOR(pg_catalog.<) ''(8,0)'' AND pg_catalog.pg_column_size(%1$I) OPERATOR(pg_catalog.<) 500',
        col, leaf));
END
$$;

-- The range of the values in a sample, and up to 200 distinct ones. One that is not an integer becomes a null element. 0 is
-- left out, since it often stands for no reference.
CREATE OR REPLACE FUNCTION pgsnowflake.parse_sample(sample text, OUT numbers bigint[], OUT span numeric)
    IMMUTABLE STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT (array_agg(number ORDER BY hashtext(token)))[:200], max(number) - min(number)
    FROM (SELECT DISTINCT string_to_table(translate(sample, '{}" ', ''), ',')) AS tokens (token), LATERAL (
        SELECT CASE WHEN token ~ '^(-?[0-9]{1,17}(\.0*)?|[0-9](\.[0-9]+)?e\+0[0-9])$' THEN token::numeric::bigint END
    ) AS parsed (number)
    WHERE token NOT IN ('', 'NULL') AND number IS DISTINCT FROM 0
$$;

-- The lowest and highest of a key's values that fit an integer. Both are null unless a unique index serves probes.
CREATE OR REPLACE FUNCTION pgsnowflake.find_key_range(rel regclass, col name, OUT min_key bigint, OUT max_key bigint)
    STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_class JOIN pg_attribute ON (attrelid, attname) = (oid, col)
        WHERE oid = ANY (ARRAY(SELECT pgsnowflake.list_inheritors(rel))) AND relkind <> 'p' AND NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = attrelid AND indkey[0] = attnum AND indisunique AND indisvalid
                AND indpred IS NULL AND pg_index_column_has_property(indexrelid, 1, 'orderable')))
    THEN
        SELECT bounds[1], bounds[2] INTO min_key, max_key FROM CAST(pgsnowflake.try_query_as_owner(rel, format(
            'SELECT ARRAY[pg_catalog.min(%I), pg_catalog.max(%1$I)] FROM %s WHERE %1$I OPERATOR(pg_catalog.<=) 2147483647',
            col, rel)) AS bigint[]) AS bounds;
    END IF;
END
$$;

-- How many of the numbers are values of the key, and how many of those are followed by a gap in it. Numbers that are
-- unrelated to the key would fall into its gaps as often as their successors do.
CREATE OR REPLACE FUNCTION pgsnowflake.probe_key(rel regclass, col name, numbers bigint[],
        OUT hit_count integer, OUT gap_count integer)
    STRICT LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys bigint[] := pgsnowflake.try_query_as_owner(rel, format(
        'SELECT ARRAY(SELECT DISTINCT %I FROM %s WHERE %1$I OPERATOR(pg_catalog.=) ANY (%3$L::bigint[]))',
        col, rel, numbers || ARRAY(SELECT unnest(numbers) + 1)));
BEGIN
    SELECT count(*), count(*) FILTER (WHERE number + 1 <> ALL (keys)) INTO hit_count, gap_count
    FROM unnest(numbers) AS number WHERE number = ANY (keys) HAVING keys IS NOT NULL;
END
$$;

-- The columns that are too narrow for `id`, and that no generator, foreign key or adoption accounts for. type_column is the
-- column beside it that says which table it references, as thing_type does for thing_id.
CREATE OR REPLACE FUNCTION pgsnowflake.list_narrow_columns(plan pgsnowflake.adoption_plan, id bigint,
        generated_tables oid[], generated_columns name[])
    RETURNS TABLE (rel oid, col name, attnum smallint, type oid, typmod integer, type_column name)
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH attribute AS MATERIALIZED (
        SELECT rel, attname AS col, attnum, atttypid AS type, atttypmod AS typmod,
            attinhcount = 0 AND attgenerated = '' AS is_own
        FROM pgsnowflake.list_user_tables() JOIN pg_attribute ON attrelid = rel
        WHERE attnum > 0 AND NOT attisdropped
            AND rel NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e')
    ), narrow_type AS MATERIALIZED (
        SELECT * FROM (SELECT DISTINCT type, typmod FROM attribute OFFSET 0) AS used
        WHERE NOT pgsnowflake.can_store_id(type, typmod, id)
    ), accounted (rel, attnum) AS (
        SELECT * FROM unnest(plan.key_tables, plan.key_columns)
        UNION ALL
        SELECT conrelid, unnest(conkey) FROM pg_constraint WHERE contype = 'f'
        UNION ALL
        SELECT rel, attnum
        FROM attribute JOIN unnest(generated_tables, generated_columns) AS generated (rel, col) USING (rel, col)
    ), type_column AS (
        -- Django's generic relation is object_id beside content_type_id.
        SELECT rel, CASE name WHEN 'content_type_id' THEN 'object_id' ELSE left(name, -4) || 'id' END AS name,
            min(col::text) AS col
        FROM attribute, pgsnowflake.to_snake_case(col) AS name
        WHERE strpos(lower(col), 'type') > 0 AND name ~ '_type$|^content_type_id$' GROUP BY 1, 2
    )
    SELECT attribute.rel, attribute.col, attnum, type, typmod, type_column.col::name
    FROM attribute JOIN narrow_type USING (type, typmod)
        LEFT JOIN type_column ON (type_column.rel, name) = (attribute.rel, pgsnowflake.to_snake_case(attribute.col))
    WHERE is_own AND NOT EXISTS (
        SELECT FROM accounted WHERE (accounted.rel, accounted.attnum) = (attribute.rel, attribute.attnum))
$$;

-- How to make a narrow column wide enough for IDs, as the end of a sentence.
CREATE OR REPLACE FUNCTION pgsnowflake.format_widening_fix(rel regclass, col smallint) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_nestloop = on AS $$
    SELECT CASE WHEN relkind = 'f' THEN format('change its type to %s, first on the other server.', wide_type)
        WHEN atttypid IN ('int2'::regtype, 'int4'::regtype)
            THEN format('add %L to extra_columns.', format('%s.%I', rel, attname))
        ELSE coalesce('run: ' || pgsnowflake.format_type_fix(pg_attribute, wide_type::regtype, 'Clients wait meanwhile.'),
            format('change its type to %s. Drop the objects that use it first, and create them again.', wide_type)) END
    FROM pg_attribute JOIN pg_class ON oid = attrelid, pgsnowflake.get_storable_range(atttypid, atttypmod)
    WHERE (attrelid, attnum) = (rel, col)
$$;

-- One warning for each column. The values' verdict is a refutation, a confirmation, or a proof, which needs no name.
CREATE OR REPLACE FUNCTION pgsnowflake.list_reference_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding
    LANGUAGE sql SET search_path = pg_catalog, pg_temp
    SET enable_nestloop = off SET jit = off SET work_mem = '64MB' AS $$
    WITH key AS MATERIALIZED (
        SELECT ordinality::integer AS key_index, rel AS key_rel, col AS key_col,
            @extschema@.snowflake_max('infinity', layout) AS last_id
        FROM unnest(plan.keys) WITH ORDINALITY WHERE NOT is_widened_only
    ), generated AS MATERIALIZED (
        SELECT array_agg(rel) AS tables, array_agg(col) AS columns
        FROM (SELECT rel, col FROM pgsnowflake.list_column_generators() UNION SELECT key_rel::oid, key_col FROM key) AS found
    ), narrow AS MATERIALIZED (
        SELECT found.*
        FROM generated, pgsnowflake.list_narrow_columns(plan, (SELECT max(last_id) FROM key), tables, columns) AS found
    ), argument AS MATERIALIZED (
        SELECT ARRAY(SELECT rel FROM narrow) AS narrow_tables, ARRAY(SELECT col FROM narrow) AS narrow_columns, *
        FROM generated WHERE EXISTS (TABLE narrow)
    ), key_range AS MATERIALIZED (
        SELECT key_index, min_key, max_key FROM key, pgsnowflake.find_key_range(key_rel, key_col) WHERE max_key IS NOT NULL
    ), statistic AS MATERIALIZED (
        SELECT found.* FROM argument, pgsnowflake.list_analyzed_values(narrow_tables, narrow_columns) AS found
        WHERE EXISTS (TABLE key_range)
    ), integer_range AS MATERIALIZED (
        -- Each integer column is compared with one key: the one whose maximum is the next above its own.
        SELECT rel, col, min_value, max_value, (SELECT array_agg(key_index ORDER BY max_key, key_index) FROM key_range)[
            width_bucket(max_value - 1, (SELECT array_agg(max_key ORDER BY max_key) FROM key_range)) + 1] AS key_index
        FROM (
            SELECT rel, col, sample FROM statistic JOIN narrow USING (rel, col)
            WHERE type IN (SELECT oid FROM pg_type WHERE typoutput IN ('int2out'::regproc, 'int4out'::regproc)) OFFSET 0
        ) AS integers, LATERAL (
            SELECT min(value), max(value) FROM unnest(format('{%s}', sample)::bigint[]) AS value
            WHERE value <> 0 HAVING count(*) >= 20) AS found (min_value, max_value)
    ), in_range AS MATERIALIZED (
        SELECT rel, col, key_index, coverage FROM integer_range JOIN key_range USING (key_index),
            LATERAL (SELECT (max_value - min_value) / (max_key::numeric - min_key + 1)) AS span (coverage)
        WHERE min_value >= min_key AND coverage >= 0.5
    ), matched AS MATERIALIZED (
        SELECT DISTINCT ON (rel, col) rel, col, key_index, is_ambiguous, needs, evidence FROM (
            SELECT target AS rel, target_col AS col, key_index, false AS is_ambiguous, 'nothing' AS needs,
                format('%s.%I stores that key and references it', rel::regclass, col) AS evidence, 0 AS priority
            FROM pgsnowflake.list_foreign_key_columns() JOIN pgsnowflake.list_known_references(plan) USING (rel, attnum)
            UNION ALL
            SELECT rel, col, key_index, false, 'nothing', evidence, 1
            FROM argument, pgsnowflake.list_shape_matches(plan, narrow_tables, narrow_columns, tables, columns)
            UNION ALL
            SELECT found.*, CASE needs WHEN 'nothing' THEN 2 ELSE 4 END
            FROM argument, pgsnowflake.list_name_matches(plan, narrow_tables, narrow_columns, tables, columns,
                ARRAY(SELECT col FROM in_range UNION SELECT col FROM narrow WHERE type_column IS NOT NULL)) AS found
            UNION ALL
            SELECT rel, col, (SELECT key_index FROM key ORDER BY last_id DESC, key_index LIMIT 1), true, 'nothing',
                format('beside column %I, it can reference any table', type_column), 3
            FROM narrow WHERE type_column IS NOT NULL
        ) AS found ORDER BY rel, col, priority, evidence
    ), suspect AS MATERIALIZED (
        SELECT * FROM matched WHERE key_index IS NOT NULL
        UNION ALL (
            -- A probe takes about a millisecond, and in a large database thousands of columns can be in a key's range.
            SELECT rel, col, key_index, false, 'proof', NULL FROM in_range
            WHERE NOT EXISTS (SELECT FROM matched WHERE (matched.rel, matched.col) = (in_range.rel, in_range.col))
            ORDER BY coverage DESC, rel, col LIMIT 500)
    ), sampled AS MATERIALIZED (
        SELECT rel, col, key_index, max_key::numeric - min_key AS key_span,
            coalesce(sample, pgsnowflake.sample_column(rel, col)) AS sample
        FROM suspect JOIN key_range USING (key_index) LEFT JOIN statistic USING (rel, col)
        WHERE needs <> 'nothing' AND NOT is_ambiguous
    ), probed AS MATERIALIZED (
        -- Small counts all exist in a dense key. So hits confirm only if they are many, and avoid the key's gaps or cover
        -- its range.
        SELECT rel, col, hit_count, cardinality(numbers) AS sample_size, CASE
            WHEN hit_count < 0.5 * cardinality(numbers) THEN 'refutation'
            WHEN hit_count < greatest(0.95 * cardinality(numbers), 20) THEN NULL
            WHEN gap_count >= 10 OR key_span >= 999 AND span >= 0.96 * key_span AND (rel, attnum) NOT IN (
                SELECT indrelid, indkey[0] FROM pg_index WHERE indisunique AND indnkeyatts = 1) THEN 'proof'
            WHEN span >= 0.5 * key_span THEN 'confirmation' END AS verdict
        FROM sampled JOIN key USING (key_index) JOIN narrow USING (rel, col), pgsnowflake.parse_sample(sample),
            pgsnowflake.probe_key(key_rel, key_col, numbers)
    )
    SELECT 'warning', pg_describe_object('pg_class'::regclass, rel, attnum),
        format('has no foreign key and is too narrow for IDs (%s), but may store %s: %s', format_type(type, typmod),
            CASE WHEN is_ambiguous THEN 'keys such as ' ELSE 'key ' END || format('%s.%I', key_rel, key_col),
            concat_ws(', and ', evidence, hit_count || ' of ' || sample_size || ' sampled values are such keys')),
        'If it does, ' || pgsnowflake.format_widening_fix(rel, attnum), '22003'
    FROM suspect JOIN key USING (key_index) JOIN narrow USING (rel, col) LEFT JOIN probed USING (rel, col)
    WHERE NOT pgsnowflake.can_store_id(type, typmod, last_id) AND CASE needs
        WHEN 'nothing' THEN true
        WHEN 'no refutation' THEN verdict IS DISTINCT FROM 'refutation'
        ELSE verdict IN (needs, 'proof') END
    ORDER BY 2
$$;
