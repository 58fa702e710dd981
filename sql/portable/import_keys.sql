-- The last step of a move: see docs/portable.md. In a database that has the extension, it converts the large object that
-- stores the keys of the portable script. In any other, it does nothing.
DO $$
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    IF EXISTS (SELECT FROM pg_extension, pg_largeobject_metadata AS store
        WHERE extname = 'pg_snowflake' AND store.oid = @KEY_STORE@)
    THEN
        INSERT INTO pgsnowflake.snowflake_keys
        SELECT convert_from(decode(entry[1], 'hex'), 'UTF8'), decode(entry[2], 'hex')
        FROM regexp_matches(encode(lo_get(@KEY_STORE@), 'escape'), '([0-9a-f]*):([0-9a-f]*)', 'g') AS entry;
        PERFORM lo_unlink(@KEY_STORE@);
    END IF;
END
$$;
