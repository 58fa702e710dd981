"""The recipes of docs/partitions.md."""

import contextlib
import re
import time
from pathlib import Path

import psycopg
import pytest

from harness import wait_until
from harness.cluster import run_pg_config
from harness.manual import read_example

CREATE_EVENTS = """
    CREATE TABLE events (id snowflake_serial PRIMARY KEY) PARTITION BY RANGE (id);
    SELECT snowflake_partition('events', now() - interval '14 months', now() - interval '13 months', '1 month')"""
IS_MAINTAINED = """
    SELECT partitioned_until >= now() + interval '3 months'
        AND (SELECT count(*) FROM pg_inherits WHERE inhparent = table_name) = 4 FROM snowflake_list_columns()
    WHERE table_name = 'events'::regclass"""


def test_scheduled_commands_create_and_expire_partitions(db):
    db.run(CREATE_EVENTS)
    assert not db.fetch_value(IS_MAINTAINED)
    for command in read_example("cron").split("$$")[1::2]:
        db.run(command)
    assert db.fetch_value(IS_MAINTAINED)


@pytest.mark.skipif(
    not Path(run_pg_config("--pkglibdir"), "pg_cron.so").exists(), reason="pg_cron is not installed for this server"
)
def test_pg_cron_runs_the_scheduled_jobs(cluster_factory):
    server = cluster_factory.create_server({"shared_preload_libraries": "pg_cron", "cron.use_background_workers": "on"})
    server.psql("CREATE EXTENSION pg_cron; CREATE ROLE alice LOGIN; GRANT ALL ON SCHEMA cron, public TO alice")
    server.connect(user="alice").run(f"{CREATE_EVENTS}; {read_example('cron')}")
    # The shortest other schedule is a minute.
    server.psql("UPDATE cron.job SET schedule = '@reboot'")
    server.restart()
    db = server.connect(user="alice")
    statuses = "SELECT status FROM cron.job_run_details WHERE status IN ('succeeded', 'failed')"
    wait_until(lambda: len(db.fetch_column(statuses)) == 2, 20)
    assert db.fetch_column(statuses) == ["succeeded"] * 2 and db.fetch_value(IS_MAINTAINED)


def test_existing_table_is_partitioned_under_traffic_with_no_scan_under_its_lock(db, traffic):
    db.run("""
        CREATE TABLE customers (id int PRIMARY KEY); INSERT INTO customers VALUES (1);
        CREATE TABLE orders (id bigserial PRIMARY KEY, customer_id int DEFAULT 1 REFERENCES customers, note text);
        CREATE INDEX ON orders (note); CREATE TABLE order_lines (order_id bigint REFERENCES orders);
        INSERT INTO orders (note) SELECT generate_series(1, 1000); INSERT INTO order_lines SELECT id FROM orders;
        SELECT snowflake_adopt('orders', 'id')""")
    year = str(time.gmtime().tm_year + 2)
    recipe = read_example("partition-existing").replace("TO app", "TO bob").replace("2030", year)
    preparation, transaction, validation = re.split("BEGIN;|COMMIT;", recipe)
    scan_count = "SELECT sum(pg_stat_get_xact_numscans(oid)) FROM pg_class WHERE oid = ANY (%s)"
    tables = db.fetch_value("SELECT '{orders, orders_pkey, order_lines}'::regclass[]::oid[]")

    def run_step(step):
        """Returns the number of scans that `step` made, and repeats it after a lock timeout."""
        while True:
            with contextlib.suppress(psycopg.errors.LockNotAvailable), db.transaction():
                before = db.fetch_value(scan_count, tables)
                db.run(step)
                return db.fetch_value(scan_count, tables) - before

    insert = "WITH new AS (INSERT INTO orders DEFAULT VALUES RETURNING id) INSERT INTO order_lines TABLE new"
    with traffic("INSERT INTO orders DEFAULT VALUES", "SELECT note FROM orders WHERE id = 1", insert):
        scan_counts = [run_step(step) for step in [*preparation.split(";")[:3], transaction, validation]]
    assert [count > 0 for count in scan_counts] == [False, False, True, False, True]
    assert db.fetch_value("SELECT count(*) FROM orders WHERE note IS NOT NULL") == 1000
    future_id = f"snowflake_min('{year}-03-15')"
    db.run(f"INSERT INTO orders VALUES ({future_id}); INSERT INTO order_lines VALUES ({future_id})")
    db.expect_error("23503", f"INSERT INTO orders VALUES ({future_id} + 1, 2)")
