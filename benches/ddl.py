"""The overhead of the event trigger on DDL, with 5,000 tables and on a table of 2,500 partitions."""

import itertools
import statistics
from collections.abc import Callable
from functools import partial

from harness import Cluster, Session
from measure import Results, collect_samples, time_statement

TABLE_COUNT, PARTITION_COUNT = 5000, 2500
# Maps each database to the type of its keys. The first database does not have the extension.
KEYS = {"plain": "bigint", "unused": "bigint", "used": "snowflake_serial"}
PARTITION = "CREATE TABLE part_{n} PARTITION OF parted FOR VALUES IN ({n})"
STATEMENTS = {
    "`CREATE TABLE`": ("CREATE TABLE c (id {key})", 301),
    "`CREATE TABLE` with a foreign key": ("CREATE TABLE c (id {key}, ref bigint REFERENCES t_1)", 301),
    "`ADD COLUMN`": ("ALTER TABLE t_1 ADD n int", 301),
    "`ADD FOREIGN KEY`": ("ALTER TABLE t_1 ADD FOREIGN KEY (ref) REFERENCES t_2", 301),
    "Create a partition": (PARTITION.format(n=0), 101),
    "Attach a partition": ("ALTER TABLE parted ATTACH PARTITION loose FOR VALUES IN (0)", 101),
    "`ADD COLUMN` to all partitions": ("ALTER TABLE parted ADD n int", 21),
    "`ADD FOREIGN KEY` to all partitions": ("ALTER TABLE parted ADD FOREIGN KEY (ref) REFERENCES t_2", 9),
}


def measure_ddl(server: Cluster, results: Results) -> None:
    server.psql("CREATE DATABASE plain")
    sessions = {name: server.connect(name) if name == "plain" else server.create_database(name) for name in KEYS}
    rows = results.tables["ddl"] = [["Statement", "No extension, µs", "With it", "With `snowflake_serial` keys"]]

    def add_row(title: str, trial: Callable[[str], float], round_count: int) -> float:
        """Adds a row and returns its larger ratio. Ratios are computed per round, to cancel speed variation."""
        plain, *others = collect_samples({name: partial(trial, name) for name in KEYS}, round_count).values()
        ratios = [statistics.median(a / b for a, b in zip(other, plain, strict=True)) for other in others]
        rows.append([title, f"{statistics.median(plain) * 1e6:,.0f}", *(f"{ratio - 1:+.1%}" for ratio in ratios)])
        return max(ratios)

    def time_and_roll_back(db: Session, sql: str) -> float:
        with db.transaction(force_rollback=True):
            return time_statement(db, sql)

    def time_in_database(sql: str, name: str) -> float:
        return time_and_roll_back(sessions[name], sql.format(key=KEYS[name]))

    def measure_creation(title: str, sql: str, count: int) -> float:
        numbers = {name: itertools.count(1) for name in KEYS}

        def time_next(name: str) -> float:
            return time_statement(sessions[name], sql.format(key=KEYS[name], n=next(numbers[name])))

        return add_row(title, time_next, count)

    def time_first_statement(name: str) -> float:
        with server.connect(name) as session:
            return time_and_roll_back(session, f"CREATE TABLE c (id {KEYS[name]} PRIMARY KEY)")

    create_table = "CREATE TABLE t_{n} (id {key} PRIMARY KEY, ref bigint)"
    ratios = [measure_creation(f"Each of {TABLE_COUNT:,} tables", create_table, TABLE_COUNT)]
    for name, db in sessions.items():
        db.run(f"""CREATE TABLE parted (id {KEYS[name]}, kind int, ref bigint REFERENCES t_1) PARTITION BY LIST (kind);
                   CREATE TABLE loose (LIKE parted)""")
    title = f"Each of {PARTITION_COUNT:,} partitions, with a foreign key"
    ratios.append(measure_creation(title, PARTITION, PARTITION_COUNT))
    for title, (sql, round_count) in STATEMENTS.items():
        ratios.append(add_row(title, partial(time_in_database, sql), round_count))
    results.record_max_goal("The worst DDL, time over that with no extension", max(ratios), 1.1)
    ratio = add_row("`CREATE TABLE` as a connection's first statement", time_first_statement, 201)
    results.record_max_goal("The same, as a connection's first statement", ratio, 1.1)
