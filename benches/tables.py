"""Keys in real tables: single-row and bulk inserts, maintenance, and the rate limit."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np

from cases import KEYS, UUID7
from harness import Cluster, Session
from measure import Results, measure_medians, run_pgbench, time_statement, wait_for_zero_drift

LARGE_ROW_COUNT = 10_000_000


def recreate_table(db: Session, key: str) -> None:
    db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id {key} PRIMARY KEY, n int)")


def measure_single_rows(server: Cluster, results: Results) -> None:
    db = server.connect()
    for number, key in enumerate(KEYS.values()):
        db.run(f"CREATE TABLE t{number} (id {key} PRIMARY KEY, n int)")
    scripts = [f"INSERT INTO t{number} (n) VALUES (1)" for number in range(len(KEYS))]
    runs = {count: dict(zip(KEYS, run_pgbench(server, scripts, count, 60), strict=True)) for count in (1, 2, 16)}

    def format_cells(name: str) -> list[str]:
        return [f"{run[name].mean():,.0f} ({np.percentile(run[name], 99):,.0f})" for run in runs.values()]

    results.tables["single"] = [
        ["Key", *(f"{clients} client{'s' * (clients > 1)}" for clients in runs)],
        *([f"`{name}`", *format_cells(name)] for name in KEYS),
    ]
    for clients, run in runs.items():
        ratio = run["bigserial"].mean() / run["snowflake_next()"].mean()
        results.record_min_goal(f"Single-row inserts at x{clients}, level with `bigserial` within 2%", ratio, 0.98)


def measure_bulk(server: Cluster, results: Results) -> None:
    db = server.connect()
    keys = KEYS | {"gen_random_uuid()": "uuid DEFAULT gen_random_uuid()"}
    index_sizes: dict[str, int] = {}

    def time_load(name: str, method: str, row_count: int) -> float:
        recreate_table(db, keys[name])
        if row_count == LARGE_ROW_COUNT:
            db.run("CHECKPOINT")
        insert = f"INSERT INTO t (n) SELECT generate_series(1, {row_count})"
        copy = f"COPY t (n) FROM '{server.base_directory}/{row_count}'"
        elapsed = time_statement(db, insert if method == "INSERT" else copy)
        index_sizes[name] = db.fetch_value("SELECT pg_relation_size('t_pkey')")
        return elapsed / row_count * 1e9

    columns: dict[tuple[str, int], dict[str, float]] = {}
    for row_count, round_count in [(1000, 101), (LARGE_ROW_COUNT, 3)]:
        db.run(f"COPY (SELECT generate_series(1, {row_count})) TO '{server.base_directory}/{row_count}'")
        for method in ("INSERT", "COPY"):
            trials = {name: partial(time_load, name, method, row_count) for name in KEYS}
            columns[method, row_count] = measure_medians(trials, round_count)
            # Random keys load so much more slowly that one round is enough to rank them.
            columns[method, row_count] |= {name: time_load(name, method, row_count) for name in keys.keys() - KEYS}
    results.tables["bulk"] = [
        ["Key", *(f"`{method}` of {row_count:,}" for method, row_count in columns), "Index, MB"],
        *(
            [f"`{name}`", *(f"{cost[name]:,.0f}" for cost in columns.values()), f"{index_sizes[name] / 1e6:.0f}"]
            for name in keys
        ),
    ]
    cost = columns["INSERT", LARGE_ROW_COUNT]
    for baseline, target in [("bigserial", 1), (UUID7, 1.7)]:
        speedup = cost[baseline] / cost["snowflake_next()"]
        results.record_min_goal(f"Bulk `INSERT`, times faster than `{baseline}`", speedup, target)


def measure_loads(server: Cluster, results: Results) -> None:
    db, row_count = server.connect(), 2_000_000
    keys = KEYS | {"snowflake_next(1, 2, 'twitter')": "bigint DEFAULT snowflake_next(1, 2, 'twitter')"}
    db.run(f"COPY (SELECT generate_series(1, {row_count})) TO '{server.base_directory}/rows'")
    copy = f"COPY t (n) FROM '{server.base_directory}/rows'"
    methods = {
        "`COPY`, no index": (copy, "", 1.8),
        "`COPY`, primary key": (copy, "PRIMARY KEY", 1.15),
        "`INSERT`, primary key": (f"INSERT INTO t (n) SELECT generate_series(1, {row_count})", "PRIMARY KEY", 1),
    }
    index_sizes: dict[str, int] = {}

    def time_load(name: str, sql: str, index: str) -> float:
        db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id {keys[name]} {index}, n int)")
        db.run("CHECKPOINT")
        wait_for_zero_drift(db)
        elapsed = time_statement(db, sql)
        index_sizes[name] = db.fetch_value("SELECT pg_indexes_size('t')")
        return elapsed / row_count * 1e9

    costs = []
    for method, (sql, index, target) in methods.items():
        costs.append(cost := measure_medians({name: partial(time_load, name, sql, index) for name in keys}, 5))
        for name in keys.keys() - {"bigserial", UUID7}:
            speedup = cost["bigserial"] / cost[name]
            results.record_min_goal(f"{method}: `{name}`, times faster than `bigserial`", speedup, target)
    results.tables["loads"] = [
        ["Key", *methods, "Index, MB"],
        *([f"`{name}`", *(f"{cost[name]:,.0f}" for cost in costs), f"{index_sizes[name] / 1e6:.0f}"] for name in keys),
    ]


def measure_maintenance(server: Cluster, results: Results) -> None:
    db = server.connect()

    def time_and_roll_back(setup: str, sql: str) -> float:
        with db.transaction(force_rollback=True):
            db.run(setup)
            return time_statement(db, sql) * 1e3

    rows = "CREATE TABLE t (id {} PRIMARY KEY); INSERT INTO t SELECT generate_series(1, {{n}})"
    times = "CREATE TABLE t AS SELECT now() - generate_series(1, {n}) * interval '1 s' AS at"
    window = "SELECT count(id) FROM (SELECT {} OVER (ORDER BY at) AS id FROM t) AS numbered"
    target = "CREATE TABLE target (id snowflake_serial PRIMARY KEY)"
    for_table = "snowflake_backdate(at, 0, 0, 'target', 'id')"
    operations = {
        "`snowflake_adopt`, `bigserial`": (rows.format("bigserial"), "SELECT snowflake_adopt('t', 'id')"),
        "`snowflake_adopt`, `serial`": (rows.format("serial"), "SELECT snowflake_adopt('t', 'id')"),
        "`ALTER COLUMN ... TYPE bigint` alone": (rows.format("serial"), "ALTER TABLE t ALTER id TYPE bigint"),
        "`snowflake_revert`": (rows.format("snowflake_serial"), "SELECT snowflake_revert('t', 'id')"),
        "`snowflake_backdate`": (times, window.format("snowflake_backdate(at, 0, 0)")),
        "`snowflake_backdate`, for an empty table": (f"{times}; {target}", window.format(for_table)),
        "`snowflake_backdate`, for a table with IDs at those times": (
            f"{times}; {target}; INSERT INTO target SELECT snowflake_make(at, 0, 0, 0) FROM t",
            window.format(for_table),
        ),
        "`row_number` alone": (times, window.format("row_number()")),
        "`snowflake_once_purge`": (
            "INSERT INTO pgsnowflake.snowflake_once_entries SELECT 's', n, n FROM generate_series(1, {n}) AS n",
            "SELECT snowflake_once_purge('1 day')",
        ),
        "`snowflake_partition`, a day for each 5,000 rows": (
            "CREATE TABLE t (id snowflake_serial PRIMARY KEY) PARTITION BY RANGE (id)",
            "SELECT snowflake_partition('t', now(), now() + {n} / 5000.0 * interval '1 day', '1 day')",
        ),
        "`snowflake_stripe`": ("SELECT setval('plain', {n})", "SELECT snowflake_stripe('plain', 1, 2)"),
        "`snowflake_create_key`": ("SELECT", "SELECT snowflake_create_key('new')"),
    }
    sizes = (1000, 1_000_000)
    trials = {
        (name, n): partial(time_and_roll_back, *(sql.format(n=n) for sql in statements))
        for n in sizes
        for name, statements in operations.items()
    }
    elapsed = measure_medians(trials, 3)
    results.tables["maintenance"] = [
        ["Call", *(f"{n:,} rows, ms" for n in sizes)],
        *([name, *(f"{elapsed[name, n]:,.1f}" for n in sizes)] for name in operations),
    ]


def measure_sustained(server: Cluster, results: Results) -> None:
    db = server.connect()

    def read_cpu_seconds() -> float:
        fields = Path(f"/proc/{db.info.backend_pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def generate_ids(count: int) -> float:
        query = f"SELECT count(snowflake_next()) FROM (SELECT generate_series(1, {count})) AS source"
        return time_statement(db, query)

    def fetch_high_water_mark() -> int:
        return int(db.fetch_value("SELECT last_value FROM pgsnowflake.snowflake_mark"))

    generate_ids(10_000_000)  # Reaches the maximum clock drift, so that the rate limit applies.
    count, cpu = 1_024_000, read_cpu_seconds()
    high_water_marks, start_time = [fetch_high_water_mark()], time.perf_counter()
    for _ in range(60):
        generate_ids(count)
        high_water_marks.append(fetch_high_water_mark())
    elapsed = time.perf_counter() - start_time
    results.record_min_goal("Sustained rate, % of the layout's 4,096,000 a second", 60 * count / elapsed / 40_960, 99)
    results.tables["sustained"] = [
        ["IDs a second", "Share of one core, scan included", "High-water mark renewals a second"],
        [
            f"{60 * count / elapsed:,.0f}",
            f"{(read_cpu_seconds() - cpu) / elapsed:.0%}",
            f"{(len(set(high_water_marks)) - 1) / elapsed:.2f}",
        ],
    ]
    wait_for_zero_drift(db)
