"""Three ways to widen an integer key, each beside clients that keep writing."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Cluster, Session
from measure import Results

ROW_COUNTS = [2_000_000, 20_000_000]
BATCH_SIZE = 10_000
SETUP = """
    CREATE TABLE orders (id serial, customer int NOT NULL, created_at timestamptz DEFAULT now(), note text);
    CREATE TABLE lines (order_id int NOT NULL, position int NOT NULL, amount numeric);
    INSERT INTO orders (customer, note) SELECT n % 9973, md5(n::text) FROM generate_series(1, {count}) AS n;
    INSERT INTO lines SELECT n, 0, n % 500 FROM generate_series(1, {count}) AS n;
    ALTER TABLE orders ADD PRIMARY KEY (id); CREATE INDEX ON orders (customer);
    ALTER TABLE lines ADD PRIMARY KEY (order_id, position), ADD FOREIGN KEY (order_id) REFERENCES orders"""
WRITE = """WITH added AS (INSERT INTO orders (customer) VALUES (1) RETURNING id)
           INSERT INTO lines (order_id, position) SELECT id, 0 FROM added;
           UPDATE orders SET note = 'changed' WHERE id = {}"""
SWAP_COLUMNS = """
    LOCK orders, lines; DROP FUNCTION copy_orders, copy_lines CASCADE;
    ALTER TABLE lines DROP order_id, ALTER wide SET NOT NULL; ALTER TABLE lines RENAME wide TO order_id;
    ALTER TABLE orders DROP id, ALTER wide SET NOT NULL; ALTER TABLE orders RENAME wide TO id;
    ALTER TABLE orders ADD PRIMARY KEY USING INDEX orders_wide, ALTER id SET DEFAULT snowflake_next();
    ALTER TABLE lines ADD PRIMARY KEY USING INDEX lines_wide,
        ADD CONSTRAINT parent FOREIGN KEY (order_id) REFERENCES orders NOT VALID"""


def widen_with_shadow_columns(db: Session, count: int) -> None:
    for table, column, key in [("orders", "id", "wide"), ("lines", "order_id", "wide, position")]:
        db.run(f"""ALTER TABLE {table} ADD wide bigint;
            CREATE FUNCTION copy_{table}() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN NEW.wide := NEW.{column}; RETURN NEW; END';
            CREATE TRIGGER copy BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION copy_{table}();
            ALTER TABLE {table} ADD CONSTRAINT filled CHECK (wide IS NOT NULL) NOT VALID""")
        for start in range(0, max(count, db.fetch_value(f"SELECT max({column}) FROM {table}")), BATCH_SIZE):
            db.run(f"UPDATE {table} SET wide = {column} WHERE {column} > {start} AND {column} <= {start + BATCH_SIZE}")
        db.run(f"CREATE UNIQUE INDEX CONCURRENTLY {table}_wide ON {table} ({key})")
        db.run(f"ALTER TABLE {table} VALIDATE CONSTRAINT filled")
    db.run(SWAP_COLUMNS)
    db.run("ALTER TABLE lines VALIDATE CONSTRAINT parent; ANALYZE orders, lines")


METHODS = {
    "`snowflake_adopt`": lambda db, _: db.run("SELECT snowflake_adopt('orders', 'id')"),
    "`snowflake_adopt_concurrently`": lambda db, _: db.run("CALL snowflake_adopt_concurrently('orders', 'id')"),
    "Shadow column": widen_with_shadow_columns,
}


def write_until(session: Session, stop_event: threading.Event, count: int) -> float:
    """Returns the seconds of the slowest transaction."""
    max_seconds = 0.0
    while not stop_event.wait(0.005):
        start_time = time.perf_counter()
        session.execute(WRITE.format(random.randint(1, count)).encode(), prepare=False)
        max_seconds = max(max_seconds, time.perf_counter() - start_time)
    return max_seconds


def read_private_memory(pid: int) -> float:
    """Returns the megabytes of a backend's memory that it shares with no other."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1000


def run_trial(server: Cluster, method: str, count: int) -> list[float]:
    """Returns the seconds, the longest wait of a client in ms, and the megabytes of WAL and of memory."""
    admin, stop_event = server.connect(), threading.Event()
    admin.run(f"CREATE DATABASE trial TEMPLATE rows_{count} STRATEGY file_copy")
    db, writers = server.connect("trial"), [server.connect("trial") for _ in range(2)]
    db.run("SELECT snowflake_next(), (SELECT count(*) FROM orders), (SELECT count(*) FROM lines)")

    def sample_memory() -> float:
        return max(read_private_memory(db.info.backend_pid) for _ in iter(lambda: stop_event.wait(0.1), True))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(write_until, session, stop_event, count) for session in writers]
        memory = pool.submit(sample_memory)
        start_lsn, start_time = db.fetch_value("SELECT pg_current_wal_lsn()"), time.perf_counter()
        try:
            METHODS[method](db, count)
        finally:
            seconds = time.perf_counter() - start_time
            stop_event.set()
    wal_bytes = db.fetch_value("SELECT (pg_current_wal_lsn() - %s)::float8", start_lsn)
    admin.run("DROP DATABASE trial WITH (FORCE)")
    return [seconds, 1000 * max(client.result() for client in clients), wal_bytes / 1e6, memory.result()]


def measure_widening(server: Cluster, results: Results) -> None:
    """Raises an error if any client's transaction fails."""
    rows = results.tables["widening"] = [["Method and rows", "Time, s", "Longest wait, ms", "WAL, MB", "Memory, MB"]]
    for row_count in ROW_COUNTS:
        with server.create_database(f"rows_{row_count // 2}") as db:
            db.run(SETUP.format(count=row_count // 2))
            db.run("VACUUM ANALYZE")
        trials = {method: run_trial(server, method, row_count // 2) for method in METHODS}
        size = f"{row_count // 1_000_000} million"
        rows += [
            [f"{name}, {size}", f"{values[0]:.1f}", *(f"{it:,.0f}" for it in values[1:])]
            for name, values in trials.items()
        ]
        blocking, concurrent, shadow_column = trials.values()
        results.record_max_goal(
            f"Concurrent adoption over the blocking one, {size} rows", concurrent[0] / blocking[0], 1.3
        )
        results.record_min_goal(
            f"A shadow column over concurrent adoption, {size} rows", shadow_column[0] / concurrent[0], 3
        )
        results.record_max_goal(f"The longest wait during concurrent adoption, {size} rows, ms", concurrent[1], 250)
