"""snowflake_incr and snowflake_once, compared with the upserts that they replace."""

import statistics
from functools import partial

from harness import Cluster
from measure import Results, measure_medians, run_pgbench, time_statement

SETUP = """
CREATE TABLE counters (LIKE pgsnowflake.snowflake_counters INCLUDING ALL);
CREATE TABLE entries (LIKE pgsnowflake.snowflake_once_entries INCLUDING ALL);
"""
# Maps each function to its call and the equivalent hand-written statement. KEY is a placeholder for the key.
PAIRS = {
    "snowflake_incr": (
        "snowflake_incr(KEY)",
        "INSERT INTO counters AS c VALUES (KEY, '', 1)"
        " ON CONFLICT (key, field) DO UPDATE SET value = c.value + 1 RETURNING value",
    ),
    "snowflake_once": (
        "snowflake_once('s', KEY)",
        "INSERT INTO entries AS e VALUES ('s', KEY, snowflake_next())"
        " ON CONFLICT (scope, key) DO UPDATE SET id = e.id RETURNING id",
    ),
}
SIZES = (100_000, 1_000_000)
ITERATION_COUNT = 10_000


def measure_upserts(server: Cluster, results: Results) -> None:
    db = server.connect()
    db.run(SETUP)

    def time_loop(step: str, size: int) -> float:
        """Returns microseconds per call, on random keys of which half exist."""
        iteration = f"random_key := 'key ' || floor(random() * {2 * size}); {step.replace('KEY', 'random_key')};"
        loop = f"FOR n IN 1..{ITERATION_COUNT} LOOP {iteration} END LOOP"
        body = f"DECLARE random_key text; result bigint; BEGIN {loop}; END"
        with db.transaction(force_rollback=True):
            return time_statement(db, f"DO $$ {body} $$") / ITERATION_COUNT * 1e6

    results.tables["upserts"] = [["Call", "Keys", "In a loop, µs", "By hand", "Prepared and committed, µs", "By hand"]]
    max_ratios = dict.fromkeys(PAIRS, 0.0)
    for size in SIZES:
        for tables, row in [
            ("counters pgsnowflake.snowflake_counters", "key, '', 1"),
            ("entries pgsnowflake.snowflake_once_entries", "'s', key, 1"),
        ]:
            for table in tables.split():
                keys = f"SELECT 'key ' || 2 * n AS key FROM generate_series(1, {size}) AS n"
                db.run(f"TRUNCATE {table}; INSERT INTO {table} SELECT {row} FROM ({keys}) AS keys")
                db.run(f"VACUUM ANALYZE {table}")
        for name, (call, upsert) in PAIRS.items():
            steps = [f"result := {call}", f"{upsert} INTO result"]
            in_loop = list(measure_medians({step: partial(time_loop, step, size) for step in steps}, 15).values())
            scripts = [
                f"\\set n random(1, {2 * size})\n" + sql.replace("KEY", "'key ' || :n")
                for sql in (f"SELECT {call}", upsert)
            ]
            prepared = [statistics.mean(values.tolist()) for values in run_pgbench(server, scripts, 1, 3)]
            results.tables["upserts"].append(
                [f"`{name}`", f"{size:,}", *(f"{value:.1f}" for value in in_loop + prepared)]
            )
            max_ratios[name] = max(max_ratios[name], in_loop[0] / in_loop[1], prepared[0] / prepared[1])
    for name in PAIRS:
        results.record_max_goal(f"`{name}`, time over the hand-written upsert, at worst", max_ratios[name], 1.2)
