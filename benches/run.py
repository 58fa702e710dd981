"""Runs the benchmarks, prints every result, and updates the tables in docs/performance.md."""

import argparse
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from calls import measure_bursts, measure_call_contexts, measure_last_release, measure_new_servers, measure_public_ids
from cases import SETTINGS, SETUP
from cliffs import measure_cliffs
from columns import measure_columns
from ddl import measure_ddl
from ddl_operations import measure_large_schema, measure_under_traffic
from ddl_scaling import measure_adoption_scaling
from harness import Cluster, ClusterFactory
from harness.cluster import run_pg_config
from leases import measure_leases
from measure import Results
from portable import measure_portable
from queries import measure_guards, measure_time_queries
from slow_storage import measure_slow_storage
from tables import measure_bulk, measure_loads, measure_maintenance, measure_single_rows, measure_sustained
from upserts import measure_upserts
from widening import measure_widening

BENCHMARKS: list[Callable[[Cluster, Results], None]] = [
    measure_bursts,
    measure_new_servers,
    measure_public_ids,
    measure_last_release,
    measure_sustained,
    measure_single_rows,
    measure_loads,
    measure_bulk,
    measure_time_queries,
    measure_cliffs,
    measure_slow_storage,
    measure_upserts,
    measure_portable,
    measure_leases,
    measure_call_contexts,
    measure_guards,
    measure_maintenance,
    measure_under_traffic,
    measure_widening,
    measure_large_schema,
    measure_adoption_scaling,
    measure_columns,
    measure_ddl,
]
PARTS = {benchmark.__name__.removeprefix("measure_"): benchmark for benchmark in BENCHMARKS}
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def format_markdown(rows: list[list[str]]) -> str:
    header, *body = rows
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def update_page(results: Results) -> None:
    """Updates each table between markers in PAGE. Only rows whose first cell is already in the table are written."""

    def update_section(match: re.Match[str]) -> str:
        opening, name, text = match.groups()
        if name == "machine":
            processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
            text = f"{run_pg_config('--version')}, on {os.cpu_count()} cores of {processor[0]}.\n"
        elif name in results.tables:
            header, *body = results.tables[name]
            text = format_markdown([header, *(row for row in body if f"\n| {row[0]} |" in text)])
        return opening + text

    PAGE.write_text(re.sub(r"(?s)(<!-- (?!end)(\w+) -->\n)(.*?)(?=<!-- end -->)", update_section, PAGE.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="run only these")
    results = Results()
    names = parser.parse_args().parts or list(PARTS)
    # A failure or an interrupt keeps the results of the parts before it.
    try:
        for name in names:
            print(f"{time.strftime('%H:%M:%S')} timing {name}", flush=True)
            with ClusterFactory() as cluster_factory:
                server = cluster_factory.create_server(SETTINGS)
                server.psql(SETUP)
                PARTS[name](server, results)
    finally:
        results.tables["goals"] = [["Goal", "Target", "Measured", ""], *results.goals]
        print(*map(format_markdown, results.tables.values()), sep="\n")
        update_page(results)


if __name__ == "__main__":
    main()
