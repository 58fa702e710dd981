-- The keys are in the large object @KEY_STORE@, which dumps and standbys have, but logical decoding does not. A materialized
-- view, as in the extension, would be empty after a restore: only an extension can add a query to a dump.
--
-- Each key is a newline, its name in UTF-8, a colon and its secret, both in hexadecimal. A dropped key is overwritten with
-- spaces, so the content never returns to an earlier value. The first key creates the object.

-- vacuumlo deletes a large object that no column refers to.
CREATE MATERIALIZED VIEW pgsnowflake.key_store_reference AS SELECT @KEY_STORE@::oid AS large_object;

CREATE FUNCTION pgsnowflake.format_key_prefix(name text) RETURNS text
    STABLE PARALLEL SAFE RETURN E'\n' || encode(convert_to(name, 'UTF8'), 'hex') || ':';

-- Returns the secret of the key `name` in `content`, or null.
CREATE FUNCTION pgsnowflake.find_secret(content text, name text) RETURNS bytea STABLE PARALLEL SAFE
    RETURN decode(
        split_part((string_to_array(content COLLATE "C", pgsnowflake.format_key_prefix(name)))[2], E'\n', 1), 'hex');

-- Any role can create a large object with this OID, and would know the secrets in it.
CREATE FUNCTION pgsnowflake.read_key_store() RETURNS text
    STABLE PARALLEL SAFE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regrole := (SELECT lomowner FROM pg_largeobject_metadata WHERE oid = @KEY_STORE@);
BEGIN
    IF owner <> (SELECT nspowner FROM pg_namespace WHERE nspname = 'pgsnowflake') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'large object @KEY_STORE@, which stores the keys, belongs to %s and not to the owner of schema pgsnowflake', owner);
    END IF;
    RETURN CASE WHEN owner IS NULL THEN '' ELSE encode(lo_get(@KEY_STORE@), 'escape') END;
END
$$;

-- Excludes other writers until the transaction ends, and returns the content.
CREATE FUNCTION pgsnowflake.lock_key_store() RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    content text;
    descriptor integer;
    grantee oid;
BEGIN
    LOCK pgsnowflake.snowflake_keys IN SHARE UPDATE EXCLUSIVE MODE;
    content := pgsnowflake.read_key_store();
    IF NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid = @KEY_STORE@) THEN
        PERFORM lo_create(@KEY_STORE@);
        -- Since PostgreSQL 18, default privileges apply to large objects.
        FOR grantee IN SELECT acl.grantee FROM pg_largeobject_metadata, aclexplode(lomacl) AS acl
            WHERE oid = @KEY_STORE@ AND acl.grantee <> lomowner
        LOOP
            EXECUTE format('REVOKE ALL ON LARGE OBJECT @KEY_STORE@ FROM %s', pgsnowflake.format_role(grantee));
        END LOOP;
        GRANT SELECT ON LARGE OBJECT @KEY_STORE@ TO pg_read_all_data;
        -- A restore of only the schema leaves the view unpopulated.
        REFRESH MATERIALIZED VIEW pgsnowflake.key_store_reference;
    END IF;
    -- A descriptor in the mode INV_WRITE reads the latest content, whatever the transaction's snapshot.
    descriptor := lo_open(@KEY_STORE@, 1 << 17);
    IF encode(loread(descriptor, length(content) + 1), 'escape') <> content THEN
        RAISE serialization_failure;
    END IF;
    PERFORM lo_close(descriptor);
    RETURN content;
EXCEPTION WHEN serialization_failure OR unique_violation THEN
    RAISE serialization_failure USING MESSAGE = 'could not serialize access due to a concurrent change of the keys';
END
$$;

CREATE FUNCTION pgsnowflake.list_keys() RETURNS TABLE (name text, secret bytea)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT convert_from(decode(entry[1], 'hex'), 'UTF8'), decode(entry[2], 'hex')
    FROM regexp_matches(pgsnowflake.read_key_store(), '([0-9a-f]*):([0-9a-f]*)', 'g') AS entry
$$;

-- The row trigger of snowflake_keys calls this. It reports through settings, since the trigger returns no row.
CREATE FUNCTION pgsnowflake.store_key(name text, secret bytea) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    content text := pgsnowflake.lock_key_store();
    stored_secret bytea := pgsnowflake.find_secret(content, name);
BEGIN
    PERFORM pgsnowflake.check_call('store_key', num_nulls(name, secret), false),
        set_config('pgsnowflake.is_new_key', (stored_secret IS NULL)::text, true);
    IF stored_secret IS NULL THEN
        PERFORM lo_put(@KEY_STORE@, length(content), (pgsnowflake.format_key_prefix(name) || encode(secret, 'hex'))::bytea);
    ELSIF stored_secret <> secret THEN
        PERFORM set_config('pgsnowflake.conflicting_key', format('"%s"', name), true);
    END IF;
END
$$;

-- It runs after the statement, since COPY adds the current row, and so its secret, to the error of a row trigger.
CREATE FUNCTION pgsnowflake.check_inserted_keys() RETURNS trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF row_security_active(tg_relid) THEN
        RAISE insufficient_privilege USING MESSAGE = 'cannot create a key under row security on table snowflake_keys';
    ELSIF current_setting('pgsnowflake.conflicting_key', true) <> '' THEN
        RAISE duplicate_object USING MESSAGE =
            format('key %s already exists with a different secret', current_setting('pgsnowflake.conflicting_key'));
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER check_inserted_keys AFTER INSERT ON pgsnowflake.snowflake_keys
    EXECUTE FUNCTION pgsnowflake.check_inserted_keys();
ALTER TABLE pgsnowflake.snowflake_keys ENABLE ALWAYS TRIGGER check_inserted_keys;

-- A role that can insert into snowflake_keys creates keys, and need not be able to read one.
ALTER FUNCTION pgsnowflake.redirect_key_change() SECURITY DEFINER;
