-- Moves the keys from snowflake_keys to key_store. prepare.sql has locked the table.
SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    keys oid := 'pgsnowflake.snowflake_keys'::regclass;
    dependents text := (
        SELECT string_agg(DISTINCT pg_describe_object(class, object, column_number), '; ') FROM (
            SELECT classid, objid, 0 FROM pg_depend
            WHERE (refclassid, refobjid, deptype) = ('pg_class'::regclass, keys, 'n') AND NOT EXISTS (
                SELECT FROM pg_depend AS part
                WHERE (part.classid, part.objid, part.refobjid, part.deptype) = (pg_depend.classid, pg_depend.objid, keys, 'a'))
            UNION ALL
            SELECT 'pg_class'::regclass, keys, attnum FROM pg_attribute WHERE attrelid = keys AND attnum > 2 AND NOT attisdropped
        ) AS dependent (class, object, column_number));
BEGIN
    IF dependents IS NOT NULL THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('cannot update pg_snowflake: objects use the rows of table snowflake_keys: %s', dependents),
            DETAIL = 'The update moves the keys out of that table.',
            HINT = 'Drop those objects. After the update, read the keys from snowflake_list_keys().';
    END IF;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;  -- noqa: PRS

-- A published DELETE or TRUNCATE would remove a subscriber's keys. With no replica identity, the WAL record of a
-- deletion does not identify the row, and pgoutput skips it. The function bypasses the executor, which rejects such
-- a deletion and would run the owner's triggers.
CREATE FUNCTION pgsnowflake.move_keys_to_store() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'snowflake_move_keys';
ALTER TABLE pgsnowflake.snowflake_keys REPLICA IDENTITY NOTHING;
SELECT pgsnowflake.move_keys_to_store();
ALTER TABLE pgsnowflake.snowflake_keys REPLICA IDENTITY DEFAULT;
DROP FUNCTION pgsnowflake.move_keys_to_store();
