"""The command line of the soak tests. `make soak` passes the same arguments to each of them."""

import argparse


def parse_options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", dest="timeout_seconds", type=float, default=1800, help="fail after this time")

    group = parser.add_argument_group("soak.py and soak_leases.py")
    group.add_argument("--ids", dest="min_id_count", type=int, default=50_000_000, help="only for soak.py")
    group.add_argument("--faults", dest="fault_count", type=int, default=100)
    group.add_argument("--sync-delay", dest="max_sync_delay", type=float, default=3, help="the maximum, in seconds")

    group = parser.add_argument_group("soak_patroni.py")
    group.add_argument("--events", dest="event_count", type=int, default=10)
    group.add_argument("--no-preload", dest="preload", action="store_false", help="omit shared_preload_libraries")
    group.add_argument("--synchronous", action="store_true", help="turn on Patroni's synchronous_mode")
    return parser.parse_args()
