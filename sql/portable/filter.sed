# Filters the output of `pg_restore --list`, for `sed -E`. It removes the definitions of the extension and of the portable
# script, and keeps the state and the grants that both have.
/^[0-9; ]+(TABLE DATA pgsnowflake|ACL pgsnowflake (TABLE|COLUMN)) snowflake_(counters|once_entries|keys)[ .]/b
/^[0-9; ]+(POLICY|ROW SECURITY|PUBLICATION TABLE) pgsnowflake .*snowflake_(counters|once_entries|keys) /b
/^[0-9; ]+(SEQUENCE SET pgsnowflake snowflake_mark|PUBLICATION TABLES IN SCHEMA pgsnowflake) /b
/^[0-9; ]+ACL @SCHEMA_NAME@ FUNCTION (@PUBLIC_NAMES@)\(/b
/^[0-9; ]+([A-Z]+ )+(pgsnowflake|- (SCHEMA )?pgsnowflake|- (EXTENSION )?pg_snowflake)( |$)/d
/^[0-9; ]+(FUNCTION @SCHEMA_NAME@|COMMENT @SCHEMA_NAME@ FUNCTION) (@PUBLIC_NAMES@)\(/d
/^[0-9; ]+(DOMAIN @SCHEMA_NAME@|ACL @SCHEMA_NAME@ TYPE) snowflake_(layout|serial) /d
# Grants on the functions that only the extension has.
/^[0-9; ]+ACL @SCHEMA_NAME@ (FUNCTION|PROCEDURE) (@EXTENSION_NAMES@)\(/d
# The target has this schema already.
/^[0-9; ]+SCHEMA - @SCHEMA_NAME@ /d
