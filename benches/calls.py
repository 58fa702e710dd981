"""The cost of one call of each function, in each calling context."""

import re
import statistics
from collections.abc import Collection
from functools import partial

from cases import CASES, DECODERS, FAST_GENERATORS, INPUTS, SETTINGS, STATEMENTS, UUID7, Case
from harness import Cluster, ClusterFactory, Session
from harness.releases import EARLIER_RELEASES
from measure import Results, measure_medians, run_pgbench, time_statement, wait_for_zero_drift

MILLION = 1_000_000
LAST_RELEASE = EARLIER_RELEASES[-1]


def create_inputs(db: Session, row_count: int, names: Collection[str] = tuple(INPUTS)) -> None:
    """Creates one single-column table per input, so that the baseline scan is cheap and is not parallel."""
    source = f"(SELECT generate_series(1, {row_count}) AS n)"
    for name in names:
        source = f"(SELECT *, {INPUTS[name][1]} AS {name} FROM {source} AS source OFFSET 0)"
    db.run(f"CREATE UNLOGGED TABLE inputs_{row_count} AS SELECT * FROM {source} AS source")
    for name in names:
        table = f"{name}_{row_count}"
        db.run(f"CREATE UNLOGGED TABLE {table} WITH (parallel_workers = 0) AS SELECT {name} FROM inputs_{row_count}")
        db.run(f"VACUUM (FREEZE) {table}")
        db.run(f"SELECT pg_prewarm('{table}')")
    db.run(f"DROP TABLE inputs_{row_count}")


def measure_net_cost(db: Session, case: Case, row_count: int) -> float:
    """Returns nanoseconds per row, minus the mean of a baseline scan before and after, to cancel speed variation."""
    series = f"(SELECT generate_series(1, {row_count}) AS n) AS source"
    source = f"{case.input_column}_{row_count}" if case.input_column else series
    if case.name.startswith("snowflake_next"):
        wait_for_zero_drift(db)
    baseline = case.input_column or "n"
    queries = [f"SELECT count({sql}) FROM {source}" for sql in (baseline, case.sql, baseline)]
    before, elapsed, after = (time_statement(db, query) for query in queries)
    return (elapsed - (before + after) / 2) / row_count * 1e9


def measure_net_costs(db: Session, cases: list[Case], row_count: int, round_count: int) -> dict[str, float]:
    return measure_medians({case.name: partial(measure_net_cost, db, case, row_count) for case in cases}, round_count)


def measure_bursts(server: Cluster, results: Results) -> None:
    db = server.connect()
    create_inputs(db, MILLION)
    cost = measure_net_costs(db, FAST_GENERATORS, MILLION, 51)
    cost |= measure_net_costs(db, DECODERS, MILLION, 21)
    cost |= measure_net_costs(db, [case for case in CASES if case.name not in cost], MILLION, 9)

    def time_batch(size: int) -> float:
        wait_for_zero_drift(db)
        calls = f"SELECT count(snowflake_batch({size})) FROM generate_series(1, {MILLION // size})"
        return time_statement(db, calls) * 1e9 / MILLION

    batches = measure_medians({size: partial(time_batch, size) for size in (1000, MILLION)}, 15)
    baselines = {case.baseline for case in CASES}

    def format_row(case: Case) -> list[str]:
        cells = [f"`{case.name}`", f"{cost[case.name]:.1f}"]
        if not case.baseline:
            return [*cells, "", "", ""]
        baseline_cost = cost[case.baseline]
        return [*cells, f"`{case.baseline}`", f"{baseline_cost:.1f}", f"{baseline_cost / cost[case.name]:.1f}"]

    results.tables["calls"] = [
        ["Call", "ns", "Alternative", "ns", "Times cheaper"],
        *([f"`snowflake_batch({size})`, for each ID", f"{ns:.1f}", "", "", ""] for size, ns in batches.items()),
        *(format_row(case) for case in CASES if case.name not in baselines),
    ]

    for name, baseline, target in [
        ("snowflake_next()", "nextval", 20),
        ("snowflake_next(1, 2)", "nextval", 20),
        ("snowflake_next()", "snowid crate", 2.5),
        ("snowflake_next(1, 2)", "snowid crate", 2.5),
        ("snowflake_next('twitter')", "nextval", 10),
        ("snowflake_ticket", "nextval", 10),
        ("snowflake_uuid4()", "gen_random_uuid()", 10),
        ("snowflake_uuid7()", UUID7, 10),
        ("snowflake_to_base62(id)", "id::text", 1),
        ("snowflake_encrypt", "md5(id::text)", 2),
    ]:
        results.record_min_goal(f"`{name}`, times cheaper than `{baseline}`", cost[baseline] / cost[name], target)
    excess = max(cost[case.name] - cost[case.baseline] for case in DECODERS if case.baseline)
    results.record_max_goal("The worst decoder, ns more than its arithmetic in SQL", excess, 0)
    results.record_max_goal("`snowflake_batch`, ns for each ID, at the worse size", max(batches.values()), 3)


def measure_public_ids(server: Cluster, results: Results) -> None:
    db = server.connect()
    create_inputs(db, MILLION)
    cases = [case for case in CASES if case.name == "nextval" or case.name.endswith("_public_id")]
    cost = measure_net_costs(db, cases, MILLION, 9)
    results.tables["public_ids"] = [["Call", "ns"], *([f"`{name}`", f"{ns:.0f}"] for name, ns in cost.items())]
    goal = "The slower function of public IDs, time over that of `nextval`"
    results.record_max_goal(goal, max(ns for name, ns in cost.items() if name != "nextval") / cost["nextval"], 1)


def measure_new_servers(_: Cluster, results: Results) -> None:
    """Each server has its own address space layout, which can change how well the processor predicts branches."""
    names = ["snowflake_next()", "snowflake_next(1, 2)"]
    cases = [case for case in FAST_GENERATORS if case.name in [*names, "nextval"]]
    runs = []
    for _run in range(5):
        with ClusterFactory() as cluster_factory:
            db = cluster_factory.create_server(SETTINGS).connect()
            db.run("CREATE SEQUENCE plain")
            runs.append(measure_net_costs(db, cases, MILLION, 15))
    rows = results.tables["servers"] = [["Call", "ns, best server", "ns, worst server", "Times cheaper, worst server"]]
    for name in names:
        costs, ratio = [run[name] for run in runs], min(run["nextval"] / run[name] for run in runs)
        rows.append([f"`{name}`", f"{min(costs):.1f}", f"{max(costs):.1f}", f"{ratio:.1f}"])
        results.record_min_goal(f"`{name}`, times cheaper than `nextval` on each of five new servers", ratio, 20)


def measure_last_release(server: Cluster, results: Results) -> None:
    """Uses two servers that differ only in the library, since two versions cannot share one shared memory segment."""
    with ClusterFactory() as cluster_factory:
        old = cluster_factory.create_server(SETTINGS, release=LAST_RELEASE)
        old.psql("CREATE EXTENSION pg_prewarm; CREATE SEQUENCE tickets")
        cases = [case for case in FAST_GENERATORS if case.sql.startswith("snowflake_")]
        rows = results.tables["release"] = [["Call", f"{LAST_RELEASE}, ns", "Now, ns"]]

        def run_trial(cluster: Cluster, case: Case) -> float:
            # Each backend has its own address space layout, which changes the cost by several percent.
            with cluster.connect() as db:
                db.run(f"SELECT count({case.sql}) FROM (SELECT 0 AS n, 0 AS node) AS warm")
                return measure_net_cost(db, case, MILLION)

        for cluster in (old, server):
            create_inputs(cluster.connect(), MILLION, {case.input_column for case in cases} - {""})
        for case in cases:
            trials = {cluster: partial(run_trial, cluster, case) for cluster in (old, server)}
            before, now = measure_medians(trials, 61).values()
            rows.append([f"`{case.name}`", f"{before:.1f}", f"{now:.1f}"])
            if case.name == "snowflake_next()":
                results.record_max_goal(f"`{case.name}`, time over {LAST_RELEASE}", now / before, 1)


def measure_call_contexts(server: Cluster, results: Results) -> None:
    db = server.connect()
    for row_count in (1000, 10 * MILLION):
        create_inputs(db, row_count)
    sample = {name: db.fetch_value(f"SELECT {name}::text FROM {name}_1000 OFFSET 777 LIMIT 1") for name in INPUTS}
    cases = [Case("no call", "1"), *CASES, *STATEMENTS]

    def build_select(case: Case, protocol: str = "simple") -> str:
        """Returns a SELECT of the call, with its input as a constant, or as a parameter if `protocol` is prepared."""
        if not case.input_column:
            return f"SELECT {case.sql}"
        column = case.input_column
        value = f":{column}" if protocol == "prepared" else f"'{sample[column]}'"
        return "SELECT " + re.sub(rf"\b{column}\b", f"CAST({value} AS {INPUTS[column][0]})", case.sql)

    def time_loop(case: Case) -> float:
        variables = "".join(f"{name} {sql_type} := '{sample[name]}'; " for name, (sql_type, _) in INPUTS.items())
        assignment = f"missing := ({case.sql}) IS NULL;"
        body = f"DECLARE {variables} missing boolean; BEGIN FOR n IN 1..20000 LOOP {assignment} END LOOP; END"
        wait_for_zero_drift(db)
        return time_statement(db, f"DO $$ {body} $$") * 1e9 / 20000

    def time_first_call(case: Case) -> float:
        with server.connect() as session:
            return time_statement(session, build_select(case)) * 1e6

    columns: dict[str, dict[str, float]] = {
        "Scan of 1,000, ns": measure_net_costs(db, CASES, 1000, 301),
        "Scan of 10 million, ns": measure_net_costs(db, CASES, 10 * MILLION, 1),
        "PL/pgSQL loop, ns": measure_medians({case.name: partial(time_loop, case) for case in cases}, 5),
        "First call, µs": measure_medians({case.name: partial(time_first_call, case) for case in cases}, 21),
    }
    wait_for_zero_drift(db)
    for title, protocol in [("`SELECT`", "simple"), ("Prepared", "prepared")]:
        for clients in (1, 2, 16):
            scripts = [build_select(case, protocol) for case in cases]
            latencies = run_pgbench(server, scripts, clients, 5, protocol, sample)
            columns[f"{title} x{clients}, µs"] = {
                case.name: statistics.median(values) for case, values in zip(cases, latencies, strict=True)
            }
    results.tables["call_contexts"] = [
        ["Call", *columns],
        *(
            [
                f"`{case.name}`",
                *(f"{column[case.name]:.0f}" if case.name in column else "" for column in columns.values()),
            ]
            for case in cases
        ),
    ]
