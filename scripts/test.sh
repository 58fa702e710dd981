#!/usr/bin/env bash
# Runs every test on one PostgreSQL version. With arguments, runs only pytest and passes them to it.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_private_postgres
use_python
scripts/setup.sh clients
install_packages strace umoci
use_releases dev

# This runs the plain Rust tests too, and installs a debug build, which the release build then replaces.
if [ $# = 0 ]; then
    scripts/setup.sh pgrx
    USER=$(id -un) cargo pgrx test "pg$PG"
fi
install_extension

# pg_upgrade is tested from this version, or from the older version in UPGRADE_FROM, which must be tested first.
old_config=${UPGRADE_FROM:+$CACHE/pg$UPGRADE_FROM/bin/pg_config}
OLD_BINDIR=$("${old_config:-$PG_CONFIG}" --bindir) pytest "$@"
