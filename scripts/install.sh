#!/usr/bin/env bash
# Installs the extension into the server that PG_CONFIG selects.
set -euo pipefail
source "$(dirname "$0")/env.sh"
config=$(find_pg_config "${PG_CONFIG:-pg_config}")
use_pg_config "$config"
scripts/setup.sh rust

install_extension
log_message "installed for PostgreSQL $PG, in $("$config" --pkglibdir)"
