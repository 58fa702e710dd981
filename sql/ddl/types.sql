-- The row types of the DDL operations.

-- The mode is spelled as in pg_locks.
CREATE TYPE pgsnowflake.relation_lock AS (relation oid, mode text);

-- The columns that are to become bigint, as parallel arrays, and the objects that must be dropped first and recreated.
-- Views include materialized ones, each after those that it uses.
CREATE TYPE pgsnowflake.type_change AS (tables oid[], columns smallint[], views oid[], policies oid[], triggers oid[]);

-- A function, an operator or a relation that an object uses. caller and description are as pg_describe_object prints them.
CREATE TYPE pgsnowflake.binding AS (caller text, schema oid, name name, owner oid, is_operator boolean,
    description text);

-- A row of snowflake_adopt_check, with its SQLSTATE. The severity is error, warning or info. The problem is a clause
-- about the object, and the fix is a sentence.
CREATE TYPE pgsnowflake.finding AS (severity text, object text, problem text, fix text, code text);

-- A column that snowflake_adopt was given, resolved against the catalog. The node is null for the server's default node,
-- and new_default is null if the old default stays. key_tables and key_columns list the columns that store this one's
-- values, starting with itself. A column that is_widened_only stores IDs but does not generate them.
CREATE TYPE pgsnowflake.adoption_key AS (rel regclass, col name, attnum smallint, layout snowflake_layout,
    requested_layout snowflake_layout, datacenter integer, machine integer, new_default text, key_tables oid[],
    key_columns smallint[], is_widened_only boolean);

-- keys[1] is the main column. key_tables and key_columns are the distinct union of those of all keys, and type_change has
-- those that are narrower than bigint.
CREATE TYPE pgsnowflake.adoption_plan AS (keys pgsnowflake.adoption_key[], key_tables oid[], key_columns smallint[],
    type_change pgsnowflake.type_change, subscribers_ready boolean);
