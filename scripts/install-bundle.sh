#!/bin/sh
# Installs the files next to this script into the server that PG_CONFIG selects. In the tarball, it is install.sh.
set -eu
config=${PG_CONFIG:-pg_config}
bundle_directory=$(dirname "$0")
built_version=$(cat "$bundle_directory/PG_VERSION")
server_version=$("$config" --version)
case $server_version in
"PostgreSQL $built_version"[!0-9]*) ;;
*)
    echo "pg_snowflake: this is for PostgreSQL $built_version, not $server_version: set PG_CONFIG to that server's" >&2
    exit 1
    ;;
esac

# Overwriting the library in place would crash every backend that has loaded it. After a rename, they keep the old file.
library_directory=$("$config" --pkglibdir)
install -m 644 "$bundle_directory/lib/pg_snowflake.so" "$library_directory/pg_snowflake.so.new"
mv -f "$library_directory/pg_snowflake.so.new" "$library_directory/pg_snowflake.so"
install -m 644 -t "$("$config" --sharedir)/extension" "$bundle_directory"/share/extension/*
