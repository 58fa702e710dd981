#!/usr/bin/env bash
# Runs the benchmarks and updates the tables in docs/performance.md. Arguments go to benches/run.py.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_private_postgres
use_python
use_releases release
install_extension --features bench
PYTHONPATH=tests python benches/run.py "$@"
