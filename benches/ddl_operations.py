"""Adopt, partition and expire: the latency that they add for concurrent clients, and their cost in a large schema."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness import Cluster, Session
from measure import Results, Trial, measure_medians, run_pgbench, time_statement

ROW_COUNT = 1_000_000
TRAFFIC_SETUP = """
    DROP TABLE IF EXISTS lines, orders, events CASCADE;
    CREATE TABLE orders (id {key} PRIMARY KEY); INSERT INTO orders SELECT FROM generate_series(1, {rows});
    CREATE TABLE lines (parent {reference} REFERENCES orders); CREATE VIEW seen AS TABLE orders;
    CREATE TABLE events (id snowflake_serial PRIMARY KEY, parent bigint REFERENCES orders) PARTITION BY RANGE (id);
    SELECT snowflake_partition('events', now() - interval '9 days', now() + '2 days', '1 day')"""
# Some clients lock a table before those that reference it. In the others, foreign key checks lock in reverse order.
SCRIPTS = [
    "BEGIN; INSERT INTO orders DEFAULT VALUES; INSERT INTO lines VALUES (1); INSERT INTO events DEFAULT VALUES; END;",
    "INSERT INTO lines VALUES (1);",
    "INSERT INTO events (parent) VALUES (1);",
]
PARTITION = "SELECT snowflake_partition('parted', {}, current_date + {}, '1 day', 'default')"
ADOPT = "SELECT snowflake_adopt('orders', 'id')"
CALLS = {
    "Nothing": ("bigserial", ROW_COUNT, "SELECT"),
    "`snowflake_adopt`, `bigserial`": ("bigserial", ROW_COUNT, ADOPT),
    "`snowflake_adopt`, `serial`": ("serial", 1000, ADOPT),
    "`snowflake_partition`": (
        "bigserial",
        1000,
        "SELECT snowflake_partition('events', now(), now() + '9 days', '1 day')",
    ),
    "`snowflake_expire`": ("bigserial", 1000, "SELECT snowflake_expire('events', now() - interval '2 days')"),
}


def measure_under_traffic(server: Cluster, results: Results) -> None:
    """Raises an error if any pgbench transaction fails."""
    db, reader = server.connect(), server.connect()

    def run_trial(key: str, row_count: int, call: str) -> tuple[float, float]:
        db.run(TRAFFIC_SETUP.format(key=key, rows=row_count, reference=key.replace("serial", "int")))
        db.run("CHECKPOINT")
        with ThreadPoolExecutor() as pool:
            scripts = [script.replace("; ", ";\n") for script in SCRIPTS]
            clients = pool.submit(run_pgbench, server, scripts, 4, 9, "simple")
            pool.submit(reader.run, "SELECT (SELECT 1 FROM seen, lines, events LIMIT 1), pg_sleep(7)")
            time.sleep(1)
            return time_statement(db, call), max(float(latencies.max()) for latencies in clients.result()) / 1000

    runs = [{name: run_trial(*case) for name, case in CALLS.items()} for _ in range(3)]
    max_latencies = {name: sorted(run[name][1] for run in runs) for name in CALLS}
    results.tables["under_traffic"] = [
        ["Call", "Rows", "Returns after, s", "Slowest transaction in each of three runs, ms"],
        *(
            [
                name,
                f"{row_count:,}",
                f"{max(run[name][0] for run in runs):.1f}",
                ", ".join(f"{ms:.0f}" for ms in max_latencies[name]),
            ]
            for name, (_, row_count, _) in CALLS.items()
        ),
    ]
    worst = max(times[-1] for name, times in max_latencies.items() if name != "Nothing")
    results.record_max_goal("The slowest insert during a DDL operation and a 7 s query, ms", worst, 200)


def create_schema(db: Session, table_count: int, partition_count: int) -> None:
    """Every 50th table references the key, and has a view and a trigger. Every 5th table has a function."""
    db.run("""CREATE TABLE users (id serial PRIMARY KEY); CREATE TABLE wide (id bigserial PRIMARY KEY);
              CREATE TABLE parted (id bigserial PRIMARY KEY, body text) PARTITION BY RANGE (id);
              CREATE TABLE empty (id snowflake_serial PRIMARY KEY, body text) PARTITION BY RANGE (id);
              CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'""")
    for n in range(table_count):
        db.run(f"CREATE TABLE t_{n} (id serial PRIMARY KEY, owner_{n % 100} int, n int, body text)")
        if n % 5 == 0:
            db.run(f"CREATE FUNCTION f_{n}(n int) RETURNS int LANGUAGE sql AS 'SELECT id FROM t_{n} WHERE n = $1'")
        if n % 50 == 0:
            db.run(f"""ALTER TABLE t_{n} ADD user_id int REFERENCES users; CREATE VIEW v_{n} AS TABLE t_{n};
                       CREATE TRIGGER g BEFORE UPDATE OF user_id ON t_{n} EXECUTE FUNCTION nothing()""")
    db.run(PARTITION.format(f"current_date - {partition_count - 2}", 2))
    db.run("ANALYZE")


def measure_large_schema(server: Cluster, results: Results) -> None:
    sizes = {"1,250 tables, 250 partitions": (1250, 250), "5,000 tables, 1,000 partitions": (5000, 1000)}
    execute_each = "DO $$ DECLARE s text; BEGIN FOR s IN {} LOOP EXECUTE s; END LOOP; END $$"
    operations = {
        "`snowflake_adopt_check`, a key that 2% reference": "SELECT snowflake_adopt_check('users', 'id')",
        "`snowflake_adopt`, that key": "SELECT snowflake_adopt('users', 'id')",
        "Its statements alone": execute_each.format("TABLE plan"),
        "`snowflake_adopt`, a `bigint` key": "SELECT snowflake_adopt('wide', 'id')",
        "`snowflake_adopt`, the partitioned table": "SELECT snowflake_adopt('parted', 'id')",
        "`snowflake_partition`, all of them": "SELECT snowflake_partition('empty', 'today', {end}, '1 day')",
        "`PARTITION OF` alone": execute_each.format(
            """SELECT format('CREATE TABLE e_%s PARTITION OF empty FOR VALUES FROM (%1$s) TO (%s)', n, n + 1)
               FROM generate_series(1, {n}) AS n"""
        ),
        "`snowflake_partition`, one more": PARTITION.format("now()", 3),
        "`snowflake_partition`, none missing": PARTITION.format("now()", 2),
        "`snowflake_expire`, all of them": "SELECT snowflake_expire('parted', 'infinity', layout => 'default')",
        "The same with `keep_table`": "SELECT snowflake_expire('parted', 'infinity', true, 'default')",
    }

    def time_and_roll_back(db: Session, sql: str) -> float:
        with db.transaction(force_rollback=True):
            elapsed = time_statement(db, sql)
        db.run("VACUUM pg_class, pg_inherits, pg_depend, pg_attribute, pg_constraint, pg_trigger")
        return elapsed * 1000

    trials: dict[tuple[str, str], Trial] = {}
    for size, (table_count, partition_count) in sizes.items():
        db = server.create_database(f"tables_{table_count}")
        create_schema(db, table_count, partition_count)
        db.run("CREATE TABLE plan AS SELECT snowflake_adopt('users', 'id', dry_run => true)")
        parameters = {"n": partition_count, "end": f"current_date + {partition_count}"}
        for name, sql in operations.items():
            trials[name, size] = partial(time_and_roll_back, db, sql.format(**parameters))
    elapsed = measure_medians(trials, 3)
    results.tables["large_schema"] = [
        ["Call", *(f"{size}, ms" for size in sizes)],
        *([name, *(f"{elapsed[name, size]:,.0f}" for size in sizes)] for name in operations),
    ]
