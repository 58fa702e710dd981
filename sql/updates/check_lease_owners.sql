-- CREATE OR REPLACE keeps a routine's owner and grants. But if the database's owner has renamed, moved or dropped one, this
-- script has created another, which a superuser owns and any role can execute.
DO $$
DECLARE
    routine text;
BEGIN
    FOREACH routine IN ARRAY ARRAY[@LEASE_DEFINERS@, '@extschema@.snowflake_lease(@LEASE_ARGUMENTS@)'] LOOP
        IF rolsuper FROM pg_catalog.pg_proc JOIN pg_catalog.pg_roles ON pg_roles.oid = proowner
            WHERE pg_proc.oid = routine::regprocedure::oid
        THEN
            RAISE 'cannot update pg_snowflake: the earlier version of % is missing, or a superuser owns it', routine
                USING ERRCODE = 'object_not_in_prerequisite_state',
                HINT = 'Restore its original name and schema, and make pg_database_owner its owner.';
        END IF;
    END LOOP;
END
$$;
