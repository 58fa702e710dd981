"""The portable script: its installation, its guarantee, its privileges and its searches."""

import subprocess
import threading

import numpy as np
import pytest

from harness import are_distinct, is_increasing, wait_until
from harness.manual import read_example
from harness.plans import count_rows_read
from harness.portable import build_script

# 4 IDs in each tick of 1 ms.
SMALL_LAYOUT = """'{"sequence_bits": 2}'"""
MEASURE_DRIFT = "SELECT extract(epoch FROM snowflake_time(%s, %s) - clock_timestamp())"


@pytest.fixture
def server(hosted_server):
    return hosted_server


@pytest.fixture
def db(portable_db):
    return portable_db


def test_owner_installs_it_in_another_schema_without_the_extension(server, tmp_path):
    script = build_script(tmp_path, "My-ids")
    server.psql("CREATE DATABASE other_schema OWNER alice")
    db = server.connect("other_schema", "alice")
    db.run("""CREATE SCHEMA "My-ids"; CREATE FUNCTION "My-ids".snowflake_min(timestamptz, text) RETURNS int RETURN 1""")
    db.expect_error("42710", script)
    db.run('DROP FUNCTION "My-ids".snowflake_min')

    # Neither the default privileges nor the caller's search_path may have an effect.
    for kind in ("TABLES", "SEQUENCES", "FUNCTIONS", "SCHEMAS"):
        db.run(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO bob")
    db.run('ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC; GRANT USAGE ON SCHEMA "My-ids" TO bob')
    db.run(script)
    db.run("""SELECT "My-ids".snowflake_create_key('k')""")
    bob = server.connect("other_schema", "bob", options="-c search_path=")
    bob.expect_error("55000", 'SELECT "My-ids".snowflake_next()')
    bob.expect_error("42501", read_example("portable-node"))
    db.run(read_example("portable-node"))
    assert bob.fetch_value('SELECT "My-ids".snowflake_machine("My-ids".snowflake_next())') == 7
    for statement in [
        "TABLE pgsnowflake.snowflake_keys",
        "TABLE pgsnowflake.snowflake_counters",
        'SELECT "My-ids".snowflake_list_keys()',
        "SELECT pgsnowflake.get_secret('k')",
        """SELECT "My-ids".snowflake_encrypt(1, 'k')""",
        """SELECT "My-ids".snowflake_decode_public_id('x', 'k')""",
        "SELECT setval('pgsnowflake.logical_clock', 0)",
        "SELECT setval('pgsnowflake.snowflake_mark', 0)",
        "CREATE TABLE pgsnowflake.t ()",
    ]:
        bob.expect_error("42501", statement)
    bob.expect_error("22023", "SELECT pgsnowflake.allocate_steps(0, 65536, -100000000)")
    assert db.fetch_column("SELECT extname FROM pg_extension") == ["plpgsql"]
    assert db.fetch_column("SELECT DISTINCT probin FROM pg_proc WHERE probin ~ 'snowflake'") == []
    db.expect_error("42P06", script)


def test_second_run_changes_nothing_in_a_client_that_ignores_errors(server, db, connect, portable_script):
    db.run("GRANT SELECT ON pgsnowflake.snowflake_counters TO bob")
    server.run_program(
        "psql", "-Xq", "-v", "ON_ERROR_ROLLBACK=on", "-U", "alice", db.info.dbname, stdin=portable_script
    )
    assert connect("bob").fetch_rows("TABLE pgsnowflake.snowflake_counters") == []


def test_script_is_one_statement_of_the_transaction_of_a_migration(db, portable_script):
    db.run("DROP SCHEMA pgsnowflake, public CASCADE; CREATE SCHEMA public")
    with db.transaction(force_rollback=True):
        db.run("CREATE TABLE migrations (); SET LOCAL search_path = public")
        db.execute(portable_script.encode(), prepare=True, binary=True)
        assert db.fetch_row("SELECT current_setting('search_path'), snowflake_machine(snowflake_next(0, 3))") == (
            "public",
            3,
        )
    assert db.fetch_value("SELECT to_regclass('migrations')") is None


def test_each_function_needs_no_privilege_on_another(db, connect):
    db.run("CREATE SEQUENCE numbers; GRANT USAGE ON numbers TO bob")
    bob = connect("bob")
    for signature, arguments in [
        ("snowflake_next()", ""),
        ("snowflake_next(snowflake_layout)", "'js53'"),
        ("snowflake_decode(bigint)", "1"),
        ("snowflake_between(bigint, timestamptz, timestamptz)", "1, now(), now()"),
        ("snowflake_ticket(regclass)", "'numbers'"),
    ]:
        call = f"SELECT {signature.partition('(')[0]}({arguments})"
        db.run("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA public FROM PUBLIC, bob")
        bob.expect_error("42501", call)
        db.run(f"GRANT EXECUTE ON FUNCTION {signature} TO bob")
        bob.run(call)


def test_last_id_survives_a_rollback_and_belongs_to_one_client(db, connect):
    with db.transaction(force_rollback=True):
        last_id = db.fetch_value("SELECT snowflake_next()")
    connect("bob").run("SELECT snowflake_next()")
    assert db.fetch_value("SELECT snowflake_last()") == last_id
    db.expect_error("55000", "SELECT lastval()")
    db.run("DISCARD ALL")
    db.expect_error("55000", "SELECT snowflake_last()")


def test_subscription_to_all_sequences_repeats_no_id(server, db):
    old_ids = db.generate_ids(10)
    server.set_clock(-3600)
    # A subscription of PostgreSQL 19 sets each permanent sequence to the publisher's value.
    assert db.fetch_column("SELECT setval(oid, 1) FROM pg_class WHERE relkind = 'S' AND relpersistence = 'p'")
    assert is_increasing(old_ids, db.generate_ids(10))


@pytest.mark.parametrize("schema", ["pgsnowflake", "a'b"])
def test_build_rejects_an_unsupported_schema(tmp_path, schema):
    with pytest.raises(subprocess.CalledProcessError) as error:
        build_script(tmp_path, schema)
    assert b"invalid schema" in error.value.stderr


def test_granted_role_uses_and_creates_keys_without_reading_one(db, connect):
    db.run("""GRANT EXECUTE ON FUNCTION snowflake_encode_public_id, snowflake_decode_public_id TO bob;
        GRANT INSERT ON pgsnowflake.snowflake_keys TO bob""")
    bob = connect("bob")
    bob.run("SELECT snowflake_create_key('k', '0123456789abcdef', true) FROM generate_series(1, 2)")
    assert bob.fetch_value("SELECT snowflake_decode_public_id(snowflake_encode_public_id(5, 'k'), 'k')") == 5
    bob.expect_error("42501", "SELECT snowflake_list_keys()")
    bob.expect_error("42501", "SELECT snowflake_drop_key('k')")
    db.run("ALTER TABLE pgsnowflake.snowflake_keys ENABLE ROW LEVEL SECURITY")
    bob.expect_error("42501", "SELECT snowflake_create_key('other')")


def test_concurrent_clients_get_distinct_increasing_ids(connect, pool):
    # The first two are the same generator.
    calls = ["snowflake_next(1, 2, 'twitter')", "snowflake_next(0, 34, 'leaf')"] * 2
    calls += ["snowflake_next(0, 1, 'sonyflake')", "snowflake_next(0, 2, 'js53')"] * 2
    clients = [pool.submit(connect().generate_ids, 1000, call) for call in calls]
    batches = [client.result() for client in clients]
    assert all(map(is_increasing, batches)) and are_distinct(*batches)


def test_open_transaction_blocks_no_caller_and_rollback_repeats_no_id(server, db, connect):
    first_id = db.fetch_value("SELECT snowflake_next()")
    server.set_clock(-3600)
    with db.transaction(force_rollback=True):
        rolled_back_ids = db.generate_ids(10)
        other_ids = connect(options="-c lock_timeout=1s").generate_ids(10)
    assert is_increasing([first_id], rolled_back_ids, other_ids, db.generate_ids(10))


@pytest.mark.parametrize("clock_offset", [0, -3600])
def test_sequence_overflow_carries_into_later_ticks_at_the_clock_rate(server, db, clock_offset):
    first_id = db.fetch_value(f"SELECT snowflake_next({SMALL_LAYOUT})")
    server.set_clock(clock_offset)
    ids = db.fetch_ids(f"snowflake_batch(1200, {SMALL_LAYOUT})")
    drift = db.fetch_value(MEASURE_DRIFT, int(ids[-1]), SMALL_LAYOUT.strip("'"))
    assert is_increasing([first_id], ids) and len(np.unique(ids >> 12)) >= 300 and set(ids >> 2 & 1023) == {1}
    assert drift < 0.025 - clock_offset


def test_clock_that_steps_back_does_not_prolong_a_wait(server, db, connect, pool):
    observer = connect()
    batch = pool.submit(db.fetch_ids, f"snowflake_batch(2000, {SMALL_LAYOUT})")
    try:
        wait_until(
            lambda: observer.fetch_rows("SELECT 1 FROM pg_locks WHERE locktype = 'advisory'") or batch.done(), 10
        )
        server.set_clock(-3600)
        assert is_increasing(batch.result(timeout=20))
    finally:
        db.cancel()


def test_new_node_applies_to_a_prepared_statement(db, connect):
    db.run("PREPARE get_machine AS SELECT snowflake_machine(snowflake_next())")
    assert db.fetch_value("EXECUTE get_machine") == 1
    connect().run(read_example("portable-node"))
    assert db.fetch_value("EXECUTE get_machine") == 7


def test_cancelled_call_releases_the_lock(db, connect):
    db.run("SET statement_timeout = 50")
    db.expect_error("57014", f"SELECT snowflake_batch(100000, {SMALL_LAYOUT})")
    assert connect().fetch_value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == 0


def test_committed_ids_do_not_repeat_after_a_crash_with_the_clock_set_back(server, db, connect):
    old_ids = db.generate_ids(100)
    server.set_clock(-3600)
    server.kill_backend(db.info.backend_pid)
    assert is_increasing(old_ids, connect().generate_ids(100))


def test_new_ids_are_above_the_whole_tick_of_a_restored_high_water_mark(db):
    layout = '{"epoch": 0, "tick_ms": 1000, "time_bits": 35}'
    db.run("SELECT setval('pgsnowflake.snowflake_mark', 4102444800500)")
    assert db.fetch_value("SELECT snowflake_next(%s) > snowflake_max('2100-01-01 00:00+00', %s)", layout, layout)


def test_clock_outside_the_layout_is_rejected(db):
    db.expect_error("2200H", """SELECT snowflake_next('{"epoch": "2999-01-01T00:00:00Z"}')""")
    db.expect_error("2200H", """SELECT snowflake_next('{"time_bits": 30}')""")


def test_ticket_ranges_overlap_no_concurrent_number(db, connect, pool):
    db.run("CREATE SEQUENCE numbers")
    barrier = threading.Barrier(4)

    def fetch_numbers(session, query):
        barrier.wait()
        return session.fetch_column(query)

    ranges = """SELECT generate_series((tickets).first, (tickets).last)
        FROM (SELECT snowflake_ticket_range('numbers', 1000) AS tickets FROM generate_series(1, 30)) AS ranges"""
    queries = [ranges, ranges, "SELECT snowflake_ticket('numbers') FROM generate_series(1, 1000)"]
    queries += ["SELECT nextval('numbers') FROM generate_series(1, 9) AS n, pg_sleep(0.002 + 0 * n)"]
    clients = [pool.submit(fetch_numbers, connect(), query) for query in queries]
    batches = [client.result() for client in clients]
    assert list(map(len, batches)) == [30000, 30000, 1000, 9] and are_distinct(*batches)


def test_documented_partition_is_protected_and_pruned(db):
    db.run("CREATE TABLE events (id bigint) PARTITION BY RANGE (id); ALTER TABLE events ENABLE ROW LEVEL SECURITY")
    db.run(read_example("portable-partition"))
    db.run(";".join(db.fetch_column(read_example("protect-partitions"))))
    assert db.fetch_column("SELECT tablename FROM pg_policies") == ["events_p2030_01"]
    for start, is_scanned in [("2030-01-31", True), ("2030-02-02", False)]:
        plan = db.fetch_column(f"EXPLAIN SELECT FROM events WHERE snowflake_between(id, '{start}', 'infinity')")
        assert ("events_p2030_01" in str(plan)) == is_scanned


@pytest.mark.parametrize(
    "statement",
    [
        read_example("portable-retention"),
        "DELETE FROM events WHERE snowflake_time(id) < now() - interval '90 days'",
        "DELETE FROM events WHERE NOT snowflake_between(id, now() - interval '90 days', 'infinity')",
        "DELETE FROM events WHERE (snowflake_decode(id)).created_at::date < current_date - 90",
    ],
    ids=["between", "time", "not_between", "decode"],
)
def test_retention_spares_legacy_keys_and_js53_ids(db, statement):
    db.run("""CREATE TABLE events (id bigint PRIMARY KEY, kind text);
        INSERT INTO events VALUES (1, 'legacy'), (snowflake_next('js53'), 'js53'), (snowflake_next(), 'new'),
            (snowflake_min(now() - interval '91 days'), 'old')""")
    db.run(statement)
    assert db.fetch_column("SELECT kind FROM events ORDER BY id") == ["legacy", "js53", "new"]


def test_between_uses_the_index(db):
    db.run("""CREATE TABLE events (id bigint PRIMARY KEY); INSERT INTO events SELECT generate_series(1, 1000);
        INSERT INTO events SELECT snowflake_min(now() - n * interval '1 hour') FROM generate_series(1, 5000) AS n;
        ANALYZE events; SET plan_cache_mode = force_generic_plan;
        PREPARE search AS SELECT * FROM events WHERE snowflake_between(id, $1, $2, $3)""")
    for bounds in [
        "now() - interval '10.5 hours', now()",
        "'-infinity', now() - interval '4990.5 hours'",
    ]:
        assert count_rows_read(db, f"SELECT * FROM events WHERE snowflake_between(id, {bounds})") == 10
        assert count_rows_read(db, f"EXECUTE search({bounds}, 'default')") == 10
