"""The overhead of a lease on a server, and the rate at which a registry grants leases."""

import statistics
import time
from functools import partial

import numpy as np

from calls import MILLION, measure_net_cost
from cases import FAST_GENERATORS, SETTINGS
from harness import Cluster, ClusterFactory
from harness.leases import build_lease_settings
from measure import Results, collect_samples, measure_medians, run_pgbench, time_statement

NODE_COUNT, GRANT_COUNT = 1024, 1000


def measure_leases(server: Cluster, results: Results) -> None:
    """Compares two servers that differ only in whether their node is configured or leased. `server` is the registry."""
    server.psql("""CREATE ROLE holder LOGIN; GRANT EXECUTE ON PROCEDURE snowflake_lease TO holder;
                   SELECT snowflake_add_nodes('servers', n, 0, 31) FROM generate_series(2, 9) AS n""")
    (case,) = (case for case in FAST_GENERATORS if case.name == "snowflake_next()")
    rows = results.tables["leases"] = [["Measure", "Configured node", "Leased node"]]
    with ClusterFactory() as cluster_factory:
        # A lease of the minimum duration is renewed five times per second.
        clusters = {
            "configured": cluster_factory.create_server(SETTINGS),
            "leased": cluster_factory.create_server(SETTINGS | build_lease_settings(server, lease_time="1s")),
        }

        def measure_cost(cluster: Cluster) -> float:
            with cluster.connect() as db:
                db.run("SELECT snowflake_next()")
                return measure_net_cost(db, case, MILLION)

        def time_first_id(cluster: Cluster) -> float:
            cluster.restart()
            # Waits until the startup delay has passed.
            time.sleep(2.5)
            with cluster.connect() as db:
                return time_statement(db, "SELECT snowflake_next()") * 1000

        def measure_latencies(cluster: Cluster) -> list[float]:
            (values,) = run_pgbench(cluster, ["SELECT snowflake_next()"], 1, 3)
            return [float(np.median(values)), float(np.percentile(values, 99.9)), float(values.max())]

        # Each postmaster also has its own address space layout, so the samples span five restarts of each server.
        costs: dict[str, list[float]] = {name: [] for name in clusters}
        first_id_times: dict[str, list[float]] = {name: [] for name in clusters}
        for _ in range(5):
            for name, cluster in clusters.items():
                first_id_times[name].append(time_first_id(cluster))
            trials = {name: partial(measure_cost, cluster) for name, cluster in clusters.items()}
            for name, values in collect_samples(trials, 12).items():
                costs[name] += values
        rows.append(["An ID, ns", *(f"{statistics.median(values):.1f}" for values in costs.values())])
        ratio = statistics.median(b / a for a, b in zip(*costs.values(), strict=True))
        results.record_max_goal("An ID under a lease, time over a configured node", ratio, 1.05)

        rounds = np.median([[measure_latencies(cluster) for cluster in clusters.values()] for _ in range(5)], axis=0)
        for column, name in enumerate(["median", "99.9th percentile", "slowest"]):
            rows.append([f"`SELECT snowflake_next()`, {name}, µs", *(f"{value:,.0f}" for value in rounds[:, column])])

        first_id_ms = {name: statistics.median(values) for name, values in first_id_times.items()}
        rows.append(["First ID after a restart, ms", *(f"{value:.0f}" for value in first_id_ms.values())])
        results.record_max_goal("The first ID with a local registry, ms", first_id_ms["leased"], 100)
    measure_grants(server, results)


def measure_grants(server: Cluster, results: Results) -> None:
    db = server.create_database("registry")
    db.run(f"""CREATE TABLE plain (n int); INSERT INTO plain VALUES (0);
               SELECT snowflake_add_nodes('p', 0, 1, {NODE_COUNT})""")

    def measure_rate(sql: str) -> float:
        db.run("UPDATE pgsnowflake.snowflake_nodes SET ends = DEFAULT")
        db.run("VACUUM")
        return GRANT_COUNT / sum(time_statement(db, sql) for _ in range(GRANT_COUNT))

    calls = {
        "`CALL snowflake_lease`": "CALL snowflake_lease('p', 'me')",
        "A one-row `UPDATE`": "UPDATE plain SET n = 1",
    }
    rates = measure_medians({name: partial(measure_rate, sql) for name, sql in calls.items()}, 7)
    results.tables["grants"] = [["Statement", "Commits a second"], *([name, f"{n:,.0f}"] for name, n in rates.items())]
    lease_rate, update_rate = rates.values()
    results.record_min_goal("Leases granted, rate over that of plain commits", lease_rate / update_rate, 0.8)
