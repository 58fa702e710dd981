#!/usr/bin/env bash
# Opens psql on a private, disposable server that has the extension.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_private_postgres
install_extension

bin=$("$PG_CONFIG" --bindir)
base_directory=$(mktemp -d /tmp/pg_snowflake.XXXXXX)
as_server=()
if [ "$(id -u)" = 0 ]; then
    chown nobody "$base_directory"
    as_server=(setpriv --reuid nobody --regid nogroup --clear-groups)
fi
run_server_program() {
    (cd "$base_directory" && "${as_server[@]}" "$bin/$1" --pgdata "$base_directory/data" "${@:2}" >/dev/null </dev/null)
}

remove_server() {
    [ ! -e "$base_directory/data/postmaster.pid" ] || run_server_program pg_ctl stop --mode immediate
    rm -rf "$base_directory"
}
trap remove_server EXIT

# The caller's PG* variables refer to another server.
unset PGHOSTADDR PGSERVICE PGOPTIONS
export PGHOST=$base_directory PGPORT=5432 PGUSER=postgres PGDATABASE=postgres

run_server_program initdb --username postgres --auth trust --encoding UTF8 --locale C --no-sync
run_server_program pg_ctl start --log "$base_directory/log" \
    --options "-c listen_addresses= -k $base_directory -c pg_snowflake.machine=1"
"$bin/psql" --no-psqlrc --quiet --command 'CREATE EXTENSION pg_snowflake'
log_message "PostgreSQL $PG is running as datacenter 0, machine 1. Its data is removed when psql exits."
"$bin/psql" "$@"
