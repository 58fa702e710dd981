"""Workloads in which caching does not help: many sequences, one counter, an idle server and a new connection."""

import statistics
import threading
import time
from functools import partial

from cases import KEYS
from harness import Cluster, ClusterFactory
from measure import Results, collect_samples, create_trial, measure_medians, time_statement

SEQUENCE_COUNT = 5000
POSTGRES_DEFAULTS: dict[str, object] = {"fsync": "on", "shared_buffers": "128MB"}


def measure_cliffs(_: Cluster, results: Results) -> None:
    """Uses servers with PostgreSQL's default settings."""
    table = results.tables["cliffs"] = [["Use", "pg_snowflake", "Alternative", ""]]

    def add_row(label: str, unit: str, times: tuple[float, float], baseline: str, goal: float | None = None) -> None:
        table.append([f"{label}, {unit}", *(f"{value:,.{int(value < 100)}f}" for value in times), baseline])
        if goal:
            results.record_max_goal(f"{label}, time over {baseline}", times[0] / times[1], goal)

    with ClusterFactory() as cluster_factory:
        preloaded = cluster_factory.create_server(POSTGRES_DEFAULTS | {"shared_preload_libraries": "pg_snowflake"})
        server = cluster_factory.create_server(POSTGRES_DEFAULTS)
        add_row("A connection's first call", "µs", time_first_calls(server), "`nextval`", 1.2)
        add_row("The same with `shared_preload_libraries`", "µs", time_first_calls(preloaded), "`nextval`", 1.2)
        for label, under_load in [("An insert 3 s after the last", False), ("The same beside a bulk load", True)]:
            extension, baseline = time_idle_inserts(server, under_load)
            add_row(label, "µs", (statistics.median(extension), statistics.median(baseline)), "`bigserial`", 1.5)
            add_row("The slowest of those", "µs", (max(extension), max(baseline)), "`bigserial`")
        cold, warm = time_many_sequences(server)
        add_row(f"Tickets from {SEQUENCE_COUNT:,} sequences in turn", "ns", warm, "`nextval`", 3)
        add_row("The first 20 from each", "ns", cold, "`nextval`")
        times = time_infrequent_inserts(server)
        add_row("An insert with a ticket, 5 s after that sequence's last", "µs", times, "`nextval`", 1.2)
        times = time_one_counter(server)
        add_row("Each of 400,000 `snowflake_incr` on one counter", "µs", times, "each of 4,000", 1.2)


def time_first_calls(server: Cluster) -> tuple[float, float]:
    server.psql("CREATE SEQUENCE plain")

    def time_first_call(call: str) -> float:
        with server.connect() as session:
            return time_statement(session, f"SELECT {call}") * 1e6

    trials = {call: partial(time_first_call, call) for call in ("snowflake_next()", "nextval('plain')")}
    extension, baseline = measure_medians(trials, 301).values()
    return extension, baseline


def time_many_sequences(server: Cluster) -> list[tuple[float, float]]:
    db, trials = server.connect(), {}
    for function in ("snowflake_ticket", "nextval"):
        for number in range(SEQUENCE_COUNT):
            db.run(f"CREATE SEQUENCE {function}_{number}")
        db.run(f"CREATE TABLE {function} AS SELECT oid FROM pg_class WHERE relname ~ '^{function}_'")
        oids = f"SELECT unnest(ARRAY(TABLE {function})) AS oid FROM generate_series(1, 20)"
        trials[function] = create_trial(db, f"SELECT count({function}(oid)) FROM ({oids}) AS oids")
    samples = collect_samples(trials, 41).values()
    extension, baseline = ([elapsed / SEQUENCE_COUNT / 20 * 1e9 for elapsed in times] for times in samples)
    return [(extension[0], baseline[0]), (statistics.mean(extension[1:]), statistics.mean(baseline[1:]))]


def time_infrequent_inserts(server: Cluster) -> tuple[float, float]:
    db = server.connect()
    db.run("CREATE TABLE rare (id bigint)")
    functions = ("snowflake_ticket", "nextval")
    for function in functions:
        db.run("".join(f"CREATE SEQUENCE rare_{function}_{number};" for number in range(500)))

    def time_inserts(function: str) -> float:
        time.sleep(2.5)
        calls = [f"INSERT INTO rare VALUES ({function}('rare_{function}_{number}'))" for number in range(500)]
        return statistics.mean(time_statement(db, call) for call in calls) * 1e6

    extension, baseline = zip(*([time_inserts(function) for function in functions] for _ in range(7)), strict=True)
    return statistics.median(extension), statistics.median(baseline)


def time_one_counter(server: Cluster) -> tuple[float, float]:
    db = server.connect()

    def time_increments(count: int) -> float:
        db.run("TRUNCATE pgsnowflake.snowflake_counters")
        return time_statement(db, f"SELECT count(snowflake_incr('a')) FROM generate_series(1, {count})") / count * 1e6

    many, few = measure_medians({count: partial(time_increments, count) for count in (400_000, 4000)}, 3).values()
    return many, few


def time_idle_inserts(server: Cluster, under_load: bool) -> tuple[list[float], list[float]]:
    """With `under_load`, another server loads data onto the same disk, so that `server` itself stays idle."""
    db, stop_event = server.connect(), threading.Event()
    tables = {"snowflake_next()": "snowflake_keys", "bigserial": "serial_keys"}
    for key, table in tables.items():
        db.run(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (id {KEYS[key]} PRIMARY KEY)")
        db.run(f"INSERT INTO {table} DEFAULT VALUES")

    def time_insert(table: str) -> float:
        time.sleep(3)
        return time_statement(db, f"INSERT INTO {table} DEFAULT VALUES") * 1e6

    def run_bulk_load(other: Cluster) -> None:
        while under_load and not stop_event.is_set():
            other.psql("DROP TABLE IF EXISTS bulk; CREATE TABLE bulk AS SELECT generate_series(1, 3000000)")

    with ClusterFactory() as cluster_factory:
        loader = threading.Thread(target=run_bulk_load, args=[cluster_factory.create_server(POSTGRES_DEFAULTS)])
        loader.start()
        trials = {table: partial(time_insert, table) for table in tables.values()}
        extension, baseline = collect_samples(trials, 25).values()
        stop_event.set()
        loader.join()
    return extension, baseline
