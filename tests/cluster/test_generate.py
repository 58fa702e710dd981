"""ID generation on a server without faults."""

import itertools
import re
import time
from pathlib import Path

import numpy as np
import pytest

from harness import are_distinct, is_increasing, wait_until
from harness.releases import CURRENT_VERSION


@pytest.mark.parametrize("preloaded", ["", "pg_snowflake"])
def test_concurrent_clients_in_two_databases_get_distinct_ids(cluster_factory, pool, preloaded):
    server = cluster_factory.create_server({"shared_preload_libraries": preloaded})
    server.create_database("other")
    server.restart()  # The clients then race to create the shared memory segment.
    sessions = [server.connect(database) for database in ["postgres", "other"] * 4]

    def run_client(session):
        calls = ["snowflake_next()", "snowflake_next(0, 1)", "snowflake_next('default')"]
        batches = [session.generate_ids(200_000, call) for call in calls]
        return np.concatenate([*batches, session.fetch_ids("snowflake_batch(20000)")])

    ids_by_client = list(pool.map(run_client, sessions))
    assert sum(map(len, ids_by_client)) > 1_000_000
    assert all(map(is_increasing, ids_by_client))
    assert are_distinct(*ids_by_client)


def test_ids_increase_across_connections(db, connect):
    assert is_increasing([session.fetch_value("SELECT snowflake_next()") for session in [db, connect("bob")] * 300])


@pytest.mark.parametrize("column", ["bigint DEFAULT snowflake_next(1, 2)", "snowflake_serial"])
def test_column_default_generates_ids_in_insert_copy_and_add_column(db, column):
    db.run(f"CREATE TABLE t (id {column} PRIMARY KEY, n int)")
    db.run("INSERT INTO t (n) SELECT generate_series(1, 5000)")
    with db.cursor().copy("COPY t (n) FROM STDIN") as copy:
        copy.write("".join(f"{n}\n" for n in range(5001, 10_001)))
    db.run(f"ALTER TABLE t ADD COLUMN later {column}")
    assert db.fetch_column("SELECT n FROM t ORDER BY id") == list(range(1, 10_001))
    assert db.fetch_row("SELECT count(DISTINCT later), min(later) > max(id) FROM t") == (10_000, True)


def test_ids_generated_at_a_low_rate_are_uniform_modulo_n(db):
    ids = db.generate_ids(1600, "CASE WHEN pg_sleep(0.002) IS NOT NULL THEN snowflake_next() END")
    assert len(np.unique(ids >> 22)) > 500
    for bucket_count in [2, 3, 10, 16, 64]:
        counts = np.bincount(ids % bucket_count, minlength=bucket_count)
        assert counts.min() > 0.6 * counts.mean(), (bucket_count, counts)


def test_id_timestamp_is_between_statement_start_and_the_max_drift(cluster_factory):
    db = cluster_factory.create_server().connect()
    for transaction_control in ("BEGIN", "COMMIT"):
        db.run(transaction_control)
        for _ in range(200):
            assert db.fetch_value("""
                SELECT snowflake_time(snowflake_next())
                    BETWEEN date_trunc('milliseconds', statement_timestamp()) AND clock_timestamp() + '1 s'""")
    # Timestamps advance within a statement. In a procedure, each transaction starts later than the statement.
    assert db.fetch_value("""
        SELECT snowflake_time(max(id)) - snowflake_time(min(id)) >= '0.18 s'
        FROM (SELECT snowflake_next() AS id, pg_sleep(0.2) FROM generate_series(1, 2)) AS slow""")
    db.run("""DO $$ BEGIN FOR i IN 1..5000 LOOP
        COMMIT; ASSERT snowflake_time(snowflake_next()) >= date_trunc('milliseconds', now());
    END LOOP; END $$""")


def test_nodes_and_layouts_can_vary_from_row_to_row(db):
    assert db.fetch_value("""
        SELECT count(DISTINCT (id, layout::text)) = 100000
            AND bool_and(snowflake_datacenter(id, layout) = n % 7 AND snowflake_machine(id, layout) = n % 32)
        FROM (SELECT n, layout, snowflake_next(n % 7, n % 32, layout) AS id
              FROM generate_series(1, 50000) AS n, unnest('{twitter,discord}'::snowflake_layout[]) AS layout) AS t""")


def test_batch_ids_are_ordered_with_single_ids(db):
    before, batch = db.generate_ids(1), db.fetch_ids("snowflake_batch(100000)")
    assert db.fetch_value("SELECT snowflake_last()") == batch[-1]
    assert len(batch) == 100_000 and is_increasing(before, batch, db.generate_ids(1))


def test_snowflake_last_is_per_connection(db, connect):
    other = connect()
    last_id = db.fetch_value("SELECT snowflake_next()")
    other.expect_error("55000", "SELECT snowflake_last()")
    other.run("SELECT snowflake_next()")
    assert db.fetch_value("SELECT snowflake_last()") == last_id


@pytest.mark.parametrize("call", ["snowflake_next()", "snowflake_batch(0)", "snowflake_once('a', 'b')"])
def test_generation_is_rejected_in_every_read_only_transaction(db, call):
    for _ in range(20):
        db.expect_error("25006", f"BEGIN; SELECT {call}; SET TRANSACTION READ ONLY; SELECT {call}")
        db.run("ROLLBACK")


def test_parallel_query_generates_ids_only_in_the_leader(db):
    db.run("CREATE TABLE t AS SELECT generate_series(1, 50000) AS n")
    db.run("SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0")
    query = "SELECT snowflake_next() FROM t WHERE snowflake_sequence(n) >= 0"
    assert "Gather" in str(db.fetch_rows(f"EXPLAIN {query}"))
    assert is_increasing(db.fetch_column(query))

    db.run("""CREATE FUNCTION mislabelled() RETURNS bigint PARALLEL SAFE LANGUAGE plpgsql
              AS 'BEGIN RETURN snowflake_next(); END'; SET parallel_leader_participation = off""")
    db.expect_error("25000", "SELECT count(mislabelled()) FROM t")


def test_sql_in_the_hint_for_an_unset_machine_fixes_the_error(cluster_factory):
    server = cluster_factory.create_server({"pg_snowflake.machine": -1})
    hint = server.connect().expect_error("55000", "SELECT snowflake_next()").message_hint
    assert "snowflake_next(datacenter, machine)" in hint
    server.psql(hint.partition("one at a time: ")[2])
    db = server.create_database("later")
    wait_until(lambda: db.fetch_value("SELECT can_draw FROM snowflake_health()"))
    assert db.fetch_value("SELECT snowflake_machine(snowflake_next())") == 1
    # The setting is not in the catalogs, which standbys and workers share.
    assert db.fetch_value("SELECT count(*) FROM pg_db_role_setting") == 0


@pytest.mark.parametrize("source", ["file", "database"])
def test_node_settings_apply_when_the_library_first_loads_in_a_parallel_operation(cluster_factory, source):
    server = cluster_factory.create_server({"pg_snowflake.datacenter": 3})
    server.psql("""CREATE TABLE t AS SELECT generate_series(1, 1000)::bigint AS id;
                   ALTER TABLE t SET (parallel_workers = 2)""")
    if source == "database":
        server.psql("ALTER DATABASE postgres SET pg_snowflake.machine = 9")
    db = server.connect()
    db.run("CREATE INDEX ON t (snowflake_time(id))")
    node = db.fetch_row("SELECT datacenter, machine FROM snowflake_decode(snowflake_next())")
    assert node == (3, 9 if source == "database" else 1)


def test_status_shows_each_generator_in_use(cluster_factory):
    db = cluster_factory.create_server().connect()
    assert db.fetch_rows("SELECT * FROM pgsnowflake.snowflake_status") == []
    first = db.fetch_value("SELECT snowflake_next(3, 4)")
    second = db.fetch_ids("snowflake_batch(200000, 0, 5, 'js53')")[-1]
    assert db.fetch_rows("""
        SELECT datacenter, machine, layout::text, last_id, waits > 0, extract(year FROM layout_ends),
            mark > snowflake_time(last_id, layout), lead <= '1 s'
        FROM pgsnowflake.snowflake_status ORDER BY machine""") == [
        (3, 4, "default", first, False, 2091, True, True),
        (0, 5, "js53", second, True, 2094, True, True),
    ]
    db.run("SELECT snowflake_next(0, 34, 'leaf')")
    assert db.fetch_value("SELECT layout::text FROM pgsnowflake.snowflake_status WHERE machine = 34") == "leaf"


def test_high_water_mark_is_renewed_once_per_second_under_load_and_never_when_idle(cluster_factory):
    server = cluster_factory.create_server({"fsync": "on"})
    db = server.connect()
    query = "SELECT last_value FROM pgsnowflake.snowflake_mark WHERE snowflake_next() > 0"
    high_water_marks = []
    for _ in range(300):
        high_water_marks.append(db.fetch_value(query))
        time.sleep(0.01)
    high_water_marks = [value for value, _ in itertools.groupby(high_water_marks) if value]
    assert len(high_water_marks) >= 3 and min(np.diff(high_water_marks)) >= 1000

    def read_state():
        page_value = db.fetch_value("SELECT last_value FROM pgsnowflake.snowflake_mark")
        return page_value, server.mark_file.stat().st_mtime_ns

    state = read_state()
    time.sleep(2.5)
    assert state == read_state()


def test_memory_usage_is_constant_over_100_million_ids(db):
    def read_private_kb():
        return int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{db.info.backend_pid}/status").read_text())[1])

    query = "SELECT count(snowflake_next(9, n %% 32)) FROM (SELECT generate_series(1, %s) AS n) AS t"
    # Warm up with the same plan cost as the measured query, so that JIT allocates its memory before the baseline.
    db.run(query.replace("AS n)", "AS n LIMIT (SELECT 1000000))") + " WHERE n > 0", 1_000_000_000)
    before = read_private_kb()
    assert db.fetch_value(query, 100_000_000) == 100_000_000
    assert read_private_kb() - before < 256


def test_generation_works_with_debug_discard_caches(db, connect):
    if db.fetch_value("SELECT max_val = '0' FROM pg_settings WHERE name = 'debug_discard_caches'"):
        pytest.skip("needs a server that was built with --enable-cassert")
    db.run("CREATE SEQUENCE s; SELECT snowflake_create_key('k')")
    admin = connect("postgres")
    admin.run("SET statement_timeout = '2 min'; SET debug_discard_caches = 1")
    rows = admin.fetch_rows(
        "SELECT snowflake_next(), snowflake_ticket('s'), snowflake_encrypt(1, 'k') FROM (VALUES (1), (2)) AS t"
    )
    assert rows[0][0] < rows[1][0] and (rows[0][1], rows[1][1]) == (1, 2) and rows[0][2] == rows[1][2]


@pytest.mark.parametrize("discard_target", ["ALL", "SEQUENCES"])
def test_discard_resets_snowflake_last_like_lastval(db, discard_target):
    last_id = db.fetch_value("SELECT snowflake_next()")
    db.run("DISCARD PLANS")
    assert db.fetch_value("SELECT snowflake_last()") == last_id
    db.run(f"DISCARD {discard_target}")
    db.expect_error("55000", "SELECT snowflake_last()")


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", CURRENT_VERSION])
def test_last_id_is_visible_only_with_pg_read_all_stats(db, connect, version):
    db.run(f"DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '{version}'")
    last_id = db.fetch_value("SELECT snowflake_next(0, 9, 'snowid')")
    set_path = "SET search_path = public, pgsnowflake"
    query = "SELECT max(last_id), count(lead) > 0, count(waits) > 0 FROM snowflake_status WHERE layout = 'snowid'"
    monitor = connect("postgres")
    monitor.run(f"SET ROLE pg_read_all_stats; {set_path}")
    db.run(set_path)
    assert db.fetch_row(query) == (None, False, True)
    assert monitor.fetch_row(query) == (last_id, True, True)
