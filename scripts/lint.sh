#!/usr/bin/env bash
# Runs every formatter's check, linter and type checker.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_private_postgres
use_python
scripts/setup.sh clients
install_packages shellcheck

cargo fmt --check
cargo clippy --all-targets --no-default-features --features "pg$PG pg_test bench" -- -D warnings
shellcheck scripts/*.sh .ci/run
ruff format --check
ruff check
mypy
sqlfluff lint sql
npm --prefix examples/node --no-update-notifier run --silent lint
(cd examples/rails && rubocop --cache false --format quiet)
# Debian's jars reference other jars that are not installed. -path suppresses that warning.
(cd examples/hibernate && javac @classpath -Xlint:all,-path -Werror -d ../../target/java ./*.java)
