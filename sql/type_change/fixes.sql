-- The statements that findings offer as their fix. None deletes a row. Several findings can offer to drop one object, so
-- those statements can be repeated.

-- The statement that drops this object, or for a column, its expression or its type, with advice in a comment. It is
-- null if no single statement does, as when another object depends on this one.
CREATE OR REPLACE FUNCTION pgsnowflake.format_removal(class oid, object oid, subobject integer, advice text) RETURNS text
    STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    attribute pg_attribute;
    statement text;
BEGIN
    IF pgsnowflake.find_view(class, object) IS NOT NULL THEN
        SELECT 'pg_class'::regclass, pgsnowflake.find_view(class, object), 0 INTO class, object, subobject;
    END IF;
    attribute := (
        SELECT pg_attribute FROM pg_attribute WHERE class = 'pg_class'::regclass AND (attrelid, attnum) = (object, subobject)
        UNION ALL
        SELECT pg_attribute FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE (pg_attrdef.tableoid, oid) = (class, object));

    IF attribute.attgenerated = 'v' OR attribute.attgenerated = '' AND class = 'pg_class'::regclass THEN
        -- Only the column's own default and not-null constraint are certain to allow a new type, or to be dropped with it.
        IF EXISTS (
            SELECT FROM pg_depend
            WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attribute.attrelid, attribute.attnum)
                AND NOT (classid = 'pg_attrdef'::regclass AND deptype <> 'n')
                AND NOT EXISTS (SELECT FROM pg_constraint WHERE (tableoid, oid, contype) = (classid, objid, 'n')))
        THEN
            RETURN NULL;
        END IF;
    END IF;
    IF attribute.attgenerated <> '' THEN
        RETURN CASE WHEN attribute.attinhcount = 0 THEN format(CASE attribute.attgenerated
                WHEN 's' THEN 'ALTER TABLE %s ALTER COLUMN %I DROP EXPRESSION IF EXISTS; '
                    '-- Its values stay, but stop being computed. Compute them in a trigger.'
                ELSE 'ALTER TABLE %s DROP COLUMN IF EXISTS %I; -- It is virtual. Add it again afterwards.' END,
            attribute.attrelid::regclass, attribute.attname) END;
    ELSIF class = 'pg_attrdef'::regclass THEN
        statement := format('ALTER TABLE ONLY %s ALTER COLUMN %I DROP DEFAULT',
            attribute.attrelid::regclass, attribute.attname);
    ELSIF attribute.attnum IS NOT NULL THEN
        RETURN pgsnowflake.format_type_fix(attribute, 'text', 'Convert it back afterwards.');
    ELSIF EXISTS (
        SELECT FROM pg_depend
        WHERE (refclassid, refobjid) IN ((class, object), ('pg_class'::regclass,
                (SELECT conindid FROM pg_constraint WHERE (tableoid, oid) = (class, object) AND contype <> 'f')))
            AND deptype = 'n' AND pgsnowflake.find_view(classid, objid) IS DISTINCT FROM object)
    THEN
        RETURN NULL;
    ELSIF class = 'pg_constraint'::regclass THEN
        SELECT format('ALTER %s DROP CONSTRAINT IF EXISTS %I',
            CASE conrelid WHEN 0 THEN 'DOMAIN ' || contypid::regtype ELSE 'TABLE ' || conrelid::regclass END, conname)
        INTO statement FROM pg_constraint WHERE oid = object AND coninhcount = 0;
    ELSE
        -- An index of a constraint or of a partition, and a member of an extension, cannot be dropped alone.
        SELECT format('DROP %s IF EXISTS %s', upper(replace(type, ' object', '') COLLATE "C"), identity) INTO statement
        FROM pg_identify_object(class, object, 0)
        WHERE type IN ('view', 'materialized view', 'index', 'statistics object', 'rule', 'policy', 'trigger', 'function',
                'procedure')
            AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (class, object) AND deptype IN ('i', 'e', 'P'))
            AND NOT pg_is_other_temp_schema(coalesce(to_regnamespace(schema), 0));
    END IF;
    RETURN statement || '; -- ' || advice;
END
$$;

-- The statement that changes a column's type, or null if PostgreSQL could reject it.
CREATE OR REPLACE FUNCTION pgsnowflake.format_type_fix(attribute pg_catalog.pg_attribute, type regtype, advice text)
    RETURNS text STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('ALTER TABLE %s ALTER COLUMN %I TYPE %s; -- %s', oid::regclass, attribute.attname, type, advice)
    FROM pg_class
    WHERE oid = attribute.attrelid AND relkind IN ('r', 'p') AND attribute.attinhcount = 0 AND NOT EXISTS (
        SELECT FROM pgsnowflake.list_inheritors(attribute.attrelid) AS member
            JOIN pg_attribute ON (attrelid, attname) = (member, attribute.attname)
        WHERE EXISTS (
                SELECT FROM pg_depend WHERE (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, member, attnum)
                    AND classid NOT IN ('pg_class'::regclass, 'pg_constraint'::regclass, 'pg_statistic_ext'::regclass)
                    AND NOT (classid = 'pg_attrdef'::regclass AND deptype = 'a'))
            -- A column of a partition key is recorded as a part of its table.
            OR EXISTS (
                SELECT FROM pg_depend WHERE (classid, objid, objsubid, deptype) = ('pg_class'::regclass, member, attnum, 'i')))
$$;
