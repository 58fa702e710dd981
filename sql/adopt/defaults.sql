-- The changes to the keys' defaults and sequences.

-- The columns that get a new default: the keys, and the same columns of their children.
CREATE OR REPLACE FUNCTION pgsnowflake.list_adopted_columns(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pg_catalog.pg_attribute STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT attribute.*
    FROM unnest(plan.keys) AS key, pgsnowflake.list_inheritors(key.rel) AS member,
        LATERAL (SELECT * FROM pg_attribute WHERE (attrelid, attname) = (member, key.col) OFFSET 0) AS attribute
    WHERE key.new_default IS NOT NULL
$$;

-- The sequences that the keys stop using, each with the other objects that use it. An identity's is dropped, and so is a
-- serial's that has no such users and is in no extension.
CREATE OR REPLACE FUNCTION pgsnowflake.list_old_sequences(plan pgsnowflake.adoption_plan)
    RETURNS TABLE (sequence regclass, is_identity boolean, is_dropped boolean, users text[])
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
    WITH adopted AS MATERIALIZED (
        SELECT attrelid, attnum, (SELECT oid FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)) AS old_default
        FROM pgsnowflake.list_adopted_columns(plan)
    ), linked (sequence, links) AS (
        SELECT sequence, array_agg(DISTINCT deptype) FROM adopted, LATERAL (
            SELECT objid, deptype FROM pg_depend
            WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum) AND classid = refclassid
            UNION ALL
            SELECT refobjid, deptype FROM pg_depend
            WHERE (classid, objid, refclassid, deptype) = ('pg_attrdef'::regclass, old_default, 'pg_class'::regclass, 'n')
            OFFSET 0
        ) AS link (sequence)
        WHERE (SELECT true FROM pg_sequence WHERE seqrelid = sequence) GROUP BY sequence
    )
    SELECT sequence, 'i' = ANY (links), 'i' = ANY (links) OR 'a' = ANY (links) AND users = '{}' AND NOT EXISTS (
        SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, sequence, 'e')), users
    FROM linked, LATERAL (SELECT ARRAY(
        SELECT DISTINCT pg_describe_object(classid, objid, objsubid) FROM pg_depend
        WHERE (refclassid, refobjid) = ('pg_class'::regclass, sequence) AND NOT (classid = 'pg_attrdef'::regclass
            AND objid IN (SELECT old_default FROM adopted WHERE old_default IS NOT NULL))
        ORDER BY 1) OFFSET 0) AS other (users)
    ORDER BY sequence
$$;

-- The objects that the catalog shows to use an old sequence.
CREATE OR REPLACE FUNCTION pgsnowflake.list_sequence_user_findings(plan pgsnowflake.adoption_plan)
    RETURNS SETOF pgsnowflake.finding STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT CASE WHEN is_identity THEN 'error' ELSE 'warning' END, description,
        format('uses sequence %s, which will no longer generate the key', sequence), coalesce(
            CASE WHEN is_identity THEN pgsnowflake.format_removal(classid, objid, objsubid,
                'The sequence will be dropped. Read a new key with INSERT ... RETURNING.') END,
            CASE WHEN classid = 'pg_attrdef'::regclass THEN 'If that column is a key too, add it to extra_columns. Otherwise, '
                'let the default generate the key, and read it with INSERT ... RETURNING.'
            ELSE 'Let the default generate the key, and read it with INSERT ... RETURNING.' END), '2BP01'
    FROM pgsnowflake.list_old_sequences(plan), LATERAL (
        SELECT *, pg_describe_object(classid, objid, objsubid) AS description FROM pg_depend
        WHERE (refclassid, refobjid) = ('pg_class'::regclass, sequence) AND users <> '{}' OFFSET 0) AS link
    WHERE description = ANY (users) ORDER BY 2, 3
$$;

-- An identity is dropped with its sequence, so first go the defaults that use one: those of other keys, and those that
-- snowflake_revert gives to children. Since PostgreSQL 17, a partition has its parent's identity and no sequence.
CREATE OR REPLACE FUNCTION pgsnowflake.list_default_statements(plan pgsnowflake.adoption_plan) RETURNS SETOF text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH old AS MATERIALIZED (
        SELECT * FROM pgsnowflake.list_old_sequences(plan)
    )
    SELECT statement FROM (
        SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I DROP DEFAULT;', adrelid::regclass, attname), 1, adrelid::bigint
        FROM old JOIN pg_depend ON (refclassid, refobjid, classid) = ('pg_class'::regclass, sequence, 'pg_attrdef'::regclass)
            JOIN pg_attrdef ON oid = objid JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE is_identity
        UNION ALL
        SELECT format('ALTER TABLE %s ALTER COLUMN %I DROP IDENTITY;', attrelid::regclass, attname), 2, attrelid::bigint
        FROM old JOIN pg_depend ON (classid, objid, deptype) = ('pg_class'::regclass, sequence, 'i')
            JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        UNION ALL
        SELECT format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s;', rel, col, new_default), 3, ordinality
        FROM unnest(plan.keys) WITH ORDINALITY WHERE new_default IS NOT NULL
        UNION ALL
        SELECT format('DROP SEQUENCE %s;', sequence), 4, sequence::oid::bigint FROM old WHERE is_dropped AND NOT is_identity
    ) AS steps (statement, step, ordinal) ORDER BY step, ordinal, statement
$$;
