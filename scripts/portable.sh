#!/usr/bin/env bash
# Writes the portable script and the files for a move. Usage: portable.sh [SCHEMA [OUTPUT_DIRECTORY]]
# SCHEMA gets the public functions and types. sql/portable/manifest lists the script's files.
set -euo pipefail
schema=${1:-public}
output_directory=$(realpath --canonicalize-missing "${2:-$(dirname "$0")/../target/dist}")
cd "$(dirname "$0")/../sql"
# shellcheck source=sql-constants.sh
source ../scripts/sql-constants.sh
[[ $schema =~ ^[A-Za-z0-9_-]{1,63}$ && $schema != pgsnowflake ]] ||
    exit_with_error "invalid schema \"$schema\": use 1 to 63 letters, digits, _ and -, and a name other than pgsnowflake"

# Prints the presets of src/model/layout as one JSON object.
format_presets() {
    local default new='Layout::new\(([0-9]+),\[([0-9]+),([0-9]+),([0-9]+),([0-9]+)\]\)'
    local keys='"epoch":\4,"tick_ms":\2,"time_bits":\5,"datacenter_bits":\6,"machine_bits":\7,"sequence_bits":\8'
    default=$(sed -nE 's/.*const DEFAULT: Self = Self(::new.*);/Layout\1/p' ../src/model/layout/mod.rs)
    sed -n '/^pub const PRESETS/,/^];/{//!p}' ../src/model/layout/text.rs | sed "s/Layout::DEFAULT/$default/" |
        tr -d ' \n' | sed -E "s/([0-9])_/\1/g; s/\",($new)/\",Layout{tick_ms:1,sequence_first:0,..\1}/g
            s/\((\"\w+\"),Layout\{tick_ms:([0-9]+),sequence_first:([01]),\.\.$new\},?\),/\1:{$keys,\"sequence_first\":\3},\n/g
            s/:0\}/:false}/g; s/:1\}/:true}/g; s/(.*),\n$/{\1}/"
}

# Prints the statements of the file $1 whose first line matches $2. Only a statement's first line starts with its command.
select_statements() {
    awk -v pattern="$2" '/^--/ { next }
        /^(ALTER|COMMENT|CREATE|DO|DROP|GRANT|REFRESH|REVOKE|SELECT|SET) / { is_selected = $0 ~ pattern }
        is_selected { print; is_found = 1 } END { exit !is_found }' "$1" || exit_with_error "sql/$1: nothing matches $2"
}

read_sql() { if [ -n "$2" ]; then select_statements "$1" "$2"; else cat "$1"; fi; }

# The script is one statement, so that it is atomic in any client, and can be part of a transaction. Its handler removes
# the context of an error, which would be the whole script.
print_script() {
    local file pattern sql search_path
    echo "-- The portable script of pg_snowflake $(sed -nE '0,/^version = "(.*)"/s//\1/p' ../Cargo.toml). See docs/portable.md."
    cat <<'EOF'
DO $install$
DECLARE
    caller_search_path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
    EXECUTE $script$
EOF
    while read -r file pattern; do
        search_path=${pattern:+${constants[SCHEMA]}}
        printf '\n-- sql/%s\nSET LOCAL search_path = %s, pg_temp;\n\n' "$file" "${search_path:-pg_catalog}"
        sql=$(read_sql "$file" "$pattern")
        substitute_constants "$file" "${sql//@extschema@/@SCHEMA@}"
    done < <(read_entries portable/manifest)
    cat <<'EOF'
    $script$;
    PERFORM set_config('search_path', caller_search_path, true);
EXCEPTION WHEN OTHERS THEN
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM;
END
$install$;
EOF
}

# Prints the names of the public routines that the SQL on the standard input creates, as a regular expression.
list_routine_names() {
    sed -nE 's/^CREATE (OR REPLACE )?(FUNCTION|PROCEDURE) (@SCHEMA@\.)?(\w+)\(.*/\4/p' |
        sort --unique | paste --serial --delimiters='|'
}

load_rust_constants ../src/model/layout/{mod,text}.rs
constants[SCHEMA]="\"$schema\""
constants[SCHEMA_NAME]=$schema
# The OID of the large object that stores the keys. PostgreSQL assigns none below 16384.
constants[KEY_STORE]=7669
constants[PRESETS]=$(format_presets)
# portable/overloads.sql makes each pgsnowflake.snowflake_* public, except snowflake_layout_eq.
constants[PUBLIC_NAMES]=$(read_entries portable/manifest | while read -r file pattern; do read_sql "$file" "$pattern"; done |
    sed '/snowflake_layout_eq/!s/pgsnowflake\.snowflake_/snowflake_/' | list_routine_names)
constants[EXTENSION_NAMES]=$(read_entries manifest | while read -r file _; do cat "$file"; done | list_routine_names)
constants[BASE32]=$(sed -nE 's/^pub const CROCKFORD: .* = b"(\w+)";/\1/p' ../src/model/encoding/text.rs)
constants[BASE62]=$(printf %s {0..9} {A..Z} {a..z})

mkdir -p "$output_directory"
print_script >"$output_directory/pg_snowflake-portable.sql"
substitute_constants portable/filter.sed "$(<portable/filter.sed)" >"$output_directory/pg_snowflake-portable.sed"
substitute_constants portable/import_keys.sql "$(<portable/import_keys.sql)" >"$output_directory/pg_snowflake-import-keys.sql"
ls "$output_directory"/pg_snowflake-{portable.*,import-keys.sql}
