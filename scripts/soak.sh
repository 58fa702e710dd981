#!/usr/bin/env bash
# Runs the soak tests. Each receives the arguments.
set -euo pipefail
source "$(dirname "$0")/env.sh"
use_private_postgres
use_python
scripts/setup.sh patroni
install_extension
python tests/soak.py "$@"
python tests/soak_leases.py "$@"
# Last on PATH, since Patroni's environment has its own python.
PATH=$PATH:$CACHE/patroni/bin python tests/soak_patroni.py "$@"
