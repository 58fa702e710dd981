-- The statements that widen what src/ddl/flow has found too narrow. They work before the adoption, and after it.

CREATE OR REPLACE FUNCTION pgsnowflake.format_widened_type(type oid, is_widened boolean) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN NOT is_widened THEN format_type(type, NULL) WHEN typelem = 0 THEN 'bigint' ELSE 'bigint[]' END
    FROM pg_type WHERE oid = type
$$;

-- The function's body with those variables widened, and with a cast on those columns of each RETURN QUERY. It is null
-- if a declaration or a query is not found.
CREATE OR REPLACE FUNCTION pgsnowflake.widen_function_body(body text, variables text[], queries text[], casts text[])
    RETURNS text IMMUTABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    -- It stands for the query, which can be too long for a pattern.
    placeholder CONSTANT text := 'pgsnowflake_returned_query';
    pattern text := format('(return\s+query\s+)%s(?=\s*;)', placeholder);
    query text;
BEGIN
    FOREACH query IN ARRAY CASE WHEN array_to_string(casts, '') = '' THEN '{}' ELSE queries END LOOP
        body := replace(body, query, placeholder);
        -- A query that is named in WITH cannot have a WITH that writes.
        IF body !~* pattern OR query ~* '^with\M.*\m(insert|update|delete|merge)\M' THEN
            RETURN NULL;
        END IF;
        body := replace(regexp_replace(body, pattern, format(E'\\1WITH result (%s) AS (%s\n) SELECT %s FROM result',
            string_agg('column' || ordinality, ', '), placeholder,
            string_agg(concat('result.column', ordinality, '::' || type), ', ')), 'i'), placeholder, query)
        FROM unnest(casts) WITH ORDINALITY AS listed (type);
    END LOOP;
    -- What follows the type tells a declaration from a column definition.
    FOREACH pattern IN ARRAY ARRAY(
        SELECT format('((?<![\w.])"?%s"?\s+(?:constant\s+)?)(?:integer|smallint|int[24]?)\M', escaped_name)
            || '(?=[][\s\d]*(?:;|:?=|array\M|default\M|not\s+null\s*(?::?=|default\M)))'
        FROM unnest(variables) AS name, regexp_replace(name, '\W', '\\\&', 'g') AS escaped_name)
    LOOP
        body := CASE WHEN body ~* pattern THEN regexp_replace(body, pattern, '\1bigint', 'gi') END;
    END LOOP;
    RETURN body;
END
$$;

CREATE OR REPLACE FUNCTION pgsnowflake.quote_body(body text) RETURNS text
    IMMUTABLE STRICT LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN strpos(body, '$body') = 0 THEN '$body$' || body || '$body$' ELSE quote_literal(body) END
$$;

-- `numbers` are those of the parameters to widen, with 0 for the result. `row_columns` are those of the result's row
-- type.
--
-- A function whose signature changes is dropped, since a call with an untyped argument could not choose between two. If
-- an object depends on it, it stays as an overload. The result is null if that is not possible either.
CREATE OR REPLACE FUNCTION pgsnowflake.format_function_widening(function pg_catalog.pg_proc, numbers integer[],
        variables text[], row_columns integer[], queries text[])
    RETURNS text STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    qualified_name text := format('%s.%I', function.pronamespace::regnamespace, function.proname);
    kind text := CASE function.prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END;
    has_dependents boolean := EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_proc'::regclass, function.oid));
    old_definition text := pg_get_functiondef(function.oid);
    signature record;
    body text;
    definition text;
BEGIN
    SELECT string_agg(declaration, ', ' ORDER BY number) FILTER (WHERE mode <> 't') AS parameters,
        'TABLE (' || string_agg(declaration, ', ' ORDER BY number) FILTER (WHERE mode = 't') || ')' AS result_table,
        format('%s(%s)', qualified_name, string_agg(type, ', ' ORDER BY number) FILTER (WHERE mode IN ('i', 'b', 'v'))) AS identity,
        bool_or(is_widened) FILTER (WHERE mode IN ('i', 'b', 'v')) AS has_new_input,
        array_agg(CASE WHEN is_widened THEN type END ORDER BY number) FILTER (WHERE mode IN ('o', 'b', 't')) AS casts
    INTO signature
    FROM pgsnowflake.list_parameters(function) AS parameter, LATERAL (SELECT number = ANY (numbers)) AS flag (is_widened),
        pgsnowflake.format_widened_type(data_type, is_widened) AS type,
        concat_ws(' ', CASE mode WHEN 'o' THEN 'OUT' WHEN 'b' THEN 'INOUT' WHEN 'v' THEN 'VARIADIC' END,
            quote_ident(nullif(parameter.name, '')), type,
            'DEFAULT ' || pg_get_function_arg_default(function.oid, number)) AS declaration;
    body := pgsnowflake.widen_function_body(function.prosrc, variables, queries, coalesce(signature.casts, (
        SELECT array_agg(CASE WHEN attnum = ANY (row_columns) THEN pgsnowflake.format_widened_type(atttypid, true) END ORDER BY attnum)
        FROM pg_type JOIN pg_attribute ON attrelid = typrelid WHERE oid = function.prorettype AND attnum > 0 AND NOT attisdropped
    ), ARRAY[CASE WHEN 0 = ANY (numbers) THEN pgsnowflake.format_widened_type(function.prorettype, true) END]));
    definition := format('CREATE OR REPLACE %s %s(%s)%s', kind, qualified_name, signature.parameters,
            CASE WHEN kind = 'FUNCTION' THEN ' RETURNS ' || coalesce(signature.result_table,
                CASE WHEN function.proretset THEN 'SETOF ' ELSE '' END || coalesce(
                    CASE cardinality(signature.casts) WHEN 1 THEN signature.casts[1] END,
                    pgsnowflake.format_widened_type(function.prorettype, 0 = ANY (numbers)))) END)
        -- The options follow. Then comes a quoted body, or a standard one, which stays as it is.
        || CASE WHEN function.prosqlbody IS NULL
            THEN substring(old_definition FROM E'(\n LANGUAGE .*?)\nAS [$]') || E'\nAS ' || pgsnowflake.quote_body(body)
            ELSE substring(old_definition FROM E'(\n LANGUAGE .*)\n') END || ';';
    IF numbers = '{}' THEN
        RETURN definition;
    ELSIF has_dependents AND signature.has_new_input IS NOT TRUE THEN
        RETURN NULL;
    ELSIF signature.has_new_input AND to_regprocedure(signature.identity) IS NOT NULL THEN
        -- Callers will use that overload, which must not be replaced.
        RETURN '';
    END IF;
    RETURN CASE WHEN has_dependents THEN '' ELSE format(E'DROP %s IF EXISTS %s;\n', kind, function.oid::regprocedure) END
        || definition || concat(
            format(E'\nALTER %s %s OWNER TO %s;', kind, signature.identity, function.proowner::regrole),
            format(E'\nSELECT pgsnowflake.snowflake_revoke_others(NULL, %L);', ARRAY[signature.identity]),
            (SELECT string_agg(format(E'\nGRANT EXECUTE ON %s %s TO %s%s;', kind, signature.identity,
                    pgsnowflake.format_role(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), '')
             FROM aclexplode(coalesce(function.proacl, acldefault('f', function.proowner))) WHERE grantee <> function.proowner),
            (SELECT format(E'\nCOMMENT ON %s %s IS %L;', kind, signature.identity, description)
             FROM pg_description WHERE (classoid, objoid) = ('pg_proc'::regclass, function.oid)),
            CASE WHEN has_dependents THEN ' -- An object depends on the old function, so this is an overload.'
                || ' A call with a smallint or an untyped argument now needs a cast.' END);
END
$$;

-- A composite type's field can change only if each function that uses the type is changed with it.
CREATE OR REPLACE FUNCTION pgsnowflake.format_column_widening(attribute pg_catalog.pg_attribute, functions oid[])
    RETURNS text STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE
        WHEN relkind <> 'c' THEN pgsnowflake.format_type_fix(attribute, type::regtype,
            format('Or add %L to extra_columns.', format('%s.%I', oid::regclass, attribute.attname)))
        WHEN NOT EXISTS (
            SELECT FROM pg_depend
            WHERE (refclassid, refobjid) IN (('pg_class'::regclass, oid), ('pg_type'::regclass, reltype),
                    ('pg_type'::regclass, (SELECT typarray FROM pg_type WHERE oid = reltype)))
                AND deptype <> 'i' AND NOT (classid = 'pg_proc'::regclass AND objid = ANY (functions)))
        THEN format('ALTER TYPE %s ALTER ATTRIBUTE %I TYPE %s;', reltype::regtype, attribute.attname, type) END
    FROM pg_class, pgsnowflake.format_widened_type(attribute.atttypid, true) AS type WHERE oid = attribute.attrelid
$$;

-- Each element of `changes` is a relation's column, or a function's parameter or variable. `functions` lists the
-- functions that pass the key to each other, callees first. The result is null unless each change has a statement.
CREATE OR REPLACE FUNCTION pgsnowflake.format_widening(changes json, functions json) RETURNS text
    STABLE LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH change AS (
        SELECT DISTINCT * FROM json_to_recordset(changes) AS listed (relation oid, function oid, number integer, variable text)
    ), routine AS (
        SELECT pg_proc, ordinality, queries, pg_proc.oid,
            ARRAY(SELECT number FROM change WHERE change.function = pg_proc.oid AND number IS NOT NULL) AS numbers,
            ARRAY(SELECT variable FROM change WHERE change.function = pg_proc.oid AND number IS NULL) AS variables,
            ARRAY(SELECT number FROM change WHERE relation = typrelid AND queries <> '{}') AS row_columns
        FROM ROWS FROM (json_to_recordset(functions) AS (function oid, queries text[])) WITH ORDINALITY
            JOIN pg_proc ON pg_proc.oid = function JOIN pg_type ON pg_type.oid = prorettype
    ), step (ordinal, statement) AS (
        SELECT 0, pgsnowflake.format_column_widening(pg_attribute, ARRAY(SELECT oid FROM routine))
        FROM change JOIN pg_attribute ON (attrelid, attnum) = (relation, number)
        UNION ALL
        SELECT ordinality, pgsnowflake.format_function_widening(pg_proc, numbers, variables, row_columns, queries)
        FROM routine WHERE numbers || row_columns <> '{}' OR variables <> '{}'
    )
    SELECT string_agg(nullif(statement, ''), E'\n' ORDER BY ordinal, statement) FROM step HAVING count(statement) = count(*)
$$;
