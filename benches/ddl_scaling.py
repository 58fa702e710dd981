"""How the time of an adoption grows with the number of views, partitions, tables and keys."""

from collections.abc import Callable, Iterator

from harness import Cluster, Session
from measure import Results, time_statement

KEY_TABLE = "CREATE TABLE t (id serial PRIMARY KEY, kind int)"
# Maps each schema to its sizes, and to a function that returns the statements for its object `n`, from 0.
SCHEMAS: dict[str, tuple[list[int], Callable[[int], str]]] = {
    "views": ([200, 1000, 2000], lambda n: f"CREATE VIEW v_{n} AS TABLE t"),
    "views in one chain": ([200, 1000, 2000], lambda n: f"CREATE VIEW v_{n} AS TABLE {f'v_{n - 1}' if n else 't'}"),
    "partitions": (
        [200, 1000, 2000],
        lambda n: (
            "CREATE TABLE p (id serial, kind int, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);" * (n == 0)
            + f"CREATE TABLE p_{n} PARTITION OF p FOR VALUES IN ({n})"
        ),
    ),
    "referencing tables": ([200, 1000, 2000], lambda n: f"CREATE TABLE c_{n} (t int REFERENCES t)"),
    "tables with a policy on `tenant_id`": (
        [195, 780],
        lambda n: f"CREATE TABLE c_{n} (tenant_id int); CREATE POLICY p ON c_{n} USING (tenant_id = 1)",
    ),
    "keys, with two tables each": (
        [50, 250, 500],
        lambda n: (
            f"""CREATE TABLE k_{n} (id serial PRIMARY KEY, parent int REFERENCES {f"k_{n // 2}" if n else "t"},
                                          name text);
                      CREATE TABLE c_{n} (k int REFERENCES k_{n}, n int, note text, PRIMARY KEY (k, n))"""
        ),
    ),
}
EXTRA_COLUMNS = """SELECT array_agg(oid::regclass || '.' || attname) FROM pg_attribute JOIN pg_class ON oid = attrelid
                   WHERE attname IN ('id', 'tenant_id') AND relkind IN ('r', 'p')
                       AND relnamespace = 'public'::regnamespace"""


def time_calls(db: Session) -> Iterator[float]:
    """Yields the seconds of the check, the dry run, the adoption, and the adoption's statements alone."""
    arguments = f"'t', 'id', extra_columns => ({EXTRA_COLUMNS})"
    yield time_statement(db, f"SELECT snowflake_adopt_check({arguments})")
    yield time_statement(db, f"CREATE TEMP TABLE plan AS SELECT snowflake_adopt({arguments}, dry_run => true)")
    for sql in [f"SELECT snowflake_adopt({arguments})", "\n".join(db.fetch_column("TABLE plan"))]:
        with db.transaction(force_rollback=True):
            elapsed = time_statement(db, sql)
        db.run("VACUUM")
        yield elapsed


def measure_adoption_scaling(server: Cluster, results: Results) -> None:
    server.configure({"max_locks_per_transaction": 1024})
    server.restart()
    rows = results.tables["adoption_scaling"] = [["Schema", "Check, s", "Dry run", "Adoption", "Its statements alone"]]
    growths = []
    for index, (name, (sizes, build_statement)) in enumerate(SCHEMAS.items()):
        check_times = []
        for size in sizes:
            db = server.create_database(f"scaling_{index}_{size}")
            for statement in [KEY_TABLE, *map(build_statement, range(size)), "ANALYZE"]:
                db.run(statement)
            times = list(time_calls(db))
            check_times.append(times[0] / size)
            rows.append([f"{size:,} {name}", *(f"{seconds:.2f}" for seconds in times)])
        growths.append(check_times[-1] / check_times[0])
    results.record_max_goal("The check's time per object, in the largest schema over the smallest", max(growths), 1.5)
