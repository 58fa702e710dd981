#!/usr/bin/env bash
# Prints the install script, or with a version, the script that updates that release. sql/manifest lists their files.
#
# @NAME@ in a file is replaced by that integer constant of src/model/limits.rs, or by that value of sql/constants.
# @INTERNAL_NAMES@ is an array literal of the names of the functions and types that are declared in schema pgsnowflake.
set -euo pipefail
cd "$(dirname "$0")/../sql"
# shellcheck source=sql-constants.sh
source ../scripts/sql-constants.sh
from_version=${1:-}

is_update_from_before() { [ -n "$from_version" ] && ! printf '%s\n' "$1" "$from_version" | sort --version-sort -C; }

list_internal_names() {
    read_entries manifest | cut -d' ' -f1 |
        xargs sed -nE 's/^CREATE (OR REPLACE )?(FUNCTION|PROCEDURE|AGGREGATE|TYPE|DOMAIN) pgsnowflake\."?(\w+).*/\3/p' |
        sort --unique | paste --serial --delimiters=,
}

constants[INTERNAL_NAMES]="{$(list_internal_names)}"

while read -r file condition version; do
    case $condition in
    "") ;;
    since) [ -z "$from_version" ] || is_update_from_before "$version" || continue ;;
    before) is_update_from_before "$version" || continue ;;
    *) exit_with_error "sql/manifest: unknown condition \"$condition\" for $file" ;;
    esac
    printf '\n-- sql/%s\n\n' "$file"
    substitute_constants "$file" "$(<"$file")"
done < <(read_entries manifest)
