"""Insert throughput on storage whose every sync is slow."""

import time
from concurrent.futures import ThreadPoolExecutor

from harness import Cluster, ClusterFactory, Session
from measure import Results

SYNC_DELAYS_SECONDS = [0.1, 0.7, 1.1, 3]
DEFAULTS = ["nextval('numbers')", "snowflake_next()", "snowflake_next('js53')", "snowflake_ticket('numbers')"]
CLIENT_COUNT = 8
ROWS_PER_INSERT = 100
# A trial lasts for this many syncs.
SYNC_COUNT = 30


def measure_slow_storage(_: Cluster, results: Results) -> None:
    """Each trial has its own server. Those of one delay run at the same time, because they mostly sleep."""
    table = results.tables["slow_storage"] = [["Each sync", "`bigserial`", "`snowflake_next()`", "`js53`", "Tickets"]]
    ratios = []
    with ClusterFactory() as cluster_factory, ThreadPoolExecutor(len(DEFAULTS)) as pool:
        servers = [cluster_factory.create_server(slow_sync=True) for _ in DEFAULTS]
        for delay_seconds in SYNC_DELAYS_SECONDS:
            baseline, *rates = pool.map(measure_row_rate, servers, DEFAULTS, [delay_seconds] * len(DEFAULTS))
            table.append([f"{delay_seconds:g} s", *(f"{rate:,.0f}" for rate in (baseline, *rates))])
            ratios += [rate / baseline for rate in rates]
    results.record_min_goal("Slow storage, lowest throughput over `bigserial`", min(ratios), 0.333)


def measure_row_rate(server: Cluster, default: str, delay_seconds: float) -> float:
    """Returns the rows that all clients commit in a second, with a new table and sequence."""
    server.set_sync_delay(0)
    server.psql(f"""DROP TABLE IF EXISTS events; DROP SEQUENCE IF EXISTS numbers; CREATE SEQUENCE numbers;
                    CREATE TABLE events (id bigint PRIMARY KEY DEFAULT {default}); CHECKPOINT""")
    sessions = [server.connect() for _ in range(CLIENT_COUNT)]
    server.set_sync_delay(delay_seconds)
    start_time = time.monotonic()

    def run_client(session: Session) -> float:
        row_count = 0
        with session:
            while (elapsed_seconds := time.monotonic() - start_time) < SYNC_COUNT * delay_seconds:
                row_count += session.run(
                    f"INSERT INTO events SELECT FROM generate_series(1, {ROWS_PER_INSERT})"
                ).rowcount
        return row_count / elapsed_seconds

    with ThreadPoolExecutor(CLIENT_COUNT) as clients:
        return sum(clients.map(run_client, sessions))
