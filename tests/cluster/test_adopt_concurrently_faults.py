"""snowflake_adopt_concurrently loses no change, whatever interrupts it.

Seeded writers apply each change to the tables that are adopted, and in the same transaction to a model of them that the
adoption does not touch. So the two must be equal after any crash or failover.
"""

import contextlib
import random
import threading

import psycopg
import pytest

from harness import VERSION, wait_until

CALL = "CALL snowflake_adopt_concurrently('t', 'id', subscribers_ready => true)"
TABLES = """
    CREATE TABLE {0}t (id {1} PRIMARY KEY, writer int, code int UNIQUE, amount float8, at timestamptz, body text);
    ALTER TABLE {0}t ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE {0}c (t {2} REFERENCES {0}t ON UPDATE CASCADE ON DELETE CASCADE, n int, note text);
    ALTER TABLE {0}c REPLICA IDENTITY FULL; CREATE INDEX ON {0}c (t);"""
ROWS = """
    INSERT INTO {0}t SELECT n, n % 2, n, n / 7.0::float8, '2020-01-01', repeat('a', n % 9 * 400)
        FROM generate_series(1, 400) AS n;
    INSERT INTO {0}c SELECT n % 400 + 1, n % 3 FROM generate_series(1, 1200) AS n;"""
# The caller sleeps in the step that `test.step` names: a phase in which it writes a row, or the tag of a command.
PAUSES = """
    CREATE FUNCTION pause(step text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN
        IF current_setting('test.step', true) IN (step, 'copying', 'replaying') THEN
            PERFORM set_config('application_name', 'paused', true), pg_sleep(60)
            WHERE current_setting('test.step') = coalesce(step, (
                SELECT phase FROM pgsnowflake.snowflake_adoptions WHERE table_name = 'public.t'::regclass));
            -- The writers must have logged something to replay.
            PERFORM pg_sleep(0.15) WHERE (step, current_setting('test.step')) = ('CREATE INDEX', 'replaying');
        END IF;
        RETURN true;
    END $$;
    ALTER TABLE t ADD CHECK (pause(nullif(code, code)::text));
    CREATE FUNCTION pause_command() RETURNS event_trigger LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM public.pause(tg_tag) WHERE tg_tag <> 'COMMENT'
            OR NOT EXISTS (SELECT FROM pg_constraint WHERE conname = 'c_t_fkey' AND NOT convalidated);
    END $$;
    CREATE EVENT TRIGGER pause ON ddl_command_start EXECUTE FUNCTION pause_command()"""
# The tags are those of creating the log, indexing, the middle of the swap, and the end of the validation.
STEPS = ["CREATE TRIGGER", "copying", "CREATE INDEX", "replaying", "ALTER INDEX", "COMMENT"]
DIFFERENCES = """SELECT count(*) FROM (
    (TABLE t EXCEPT ALL TABLE model_t) UNION ALL (TABLE model_t EXCEPT ALL TABLE t)) AS t
    UNION ALL SELECT count(*) FROM (
    (TABLE c EXCEPT ALL TABLE model_c) UNION ALL (TABLE model_c EXCEPT ALL TABLE c)) AS c"""
CHECK_STORAGE = """SELECT count(bt_index_check(indexrelid, true)::text),
                       (SELECT count(*) FROM verify_heapam('t', check_toast => true))
                   FROM pg_index WHERE indrelid IN ('t'::regclass, 'c'::regclass)"""


def build_change(generator, writer):
    """Returns a statement for the tables whose prefix replaces `{0}`. It touches only the rows of `writer`."""
    key, other, number = (2 * generator.randrange(1, 400) + writer for _ in range(3))
    row = f"WHERE id = {key} AND writer = {writer}"
    return generator.choice(
        [
            f"INSERT INTO {{0}}t VALUES ({key}, {writer}, {number}, {generator.random()}, now(), "
            f"repeat('b', {number * 9})) ON CONFLICT DO NOTHING",
            f"UPDATE {{0}}t SET id = {other} {row} AND NOT EXISTS (SELECT FROM {{0}}t WHERE id = {other})",
            f"UPDATE {{0}}t SET code = {number} {row} AND NOT EXISTS (SELECT FROM {{0}}t WHERE code = {number})",
            f"UPDATE {{0}}t SET amount = amount / 3, at = now() "
            f"WHERE id BETWEEN {key} AND {key + 40} AND writer = {writer}",
            f"UPDATE {{0}}t SET body = repeat('c', {number * 9}) {row}",
            f"DELETE FROM {{0}}t {row}",
            f"INSERT INTO {{0}}c SELECT id, {number % 3} FROM {{0}}t, generate_series(1, 2) {row}",
            f"UPDATE {{0}}c SET note = '{number % 2}' WHERE t = {key} AND n = 1",
            f"DELETE FROM {{0}}c WHERE ctid = (SELECT min(ctid) FROM {{0}}c WHERE t = {key} AND n = 0)",
        ]
    )


class Writers(contextlib.AbstractContextManager):
    """Two clients that reconnect to `server` whenever they lose it. Any other error fails the test."""

    def __init__(self, server, pool):
        self.server, self.commit_count, self.stop_event = server, 0, threading.Event()
        self.clients = [pool.submit(self.run_client, writer) for writer in range(2)]

    def run_client(self, writer):
        generator = random.Random(writer)
        while not self.stop_event.wait(0.05):
            try:
                with self.server.connect(prepare_threshold=None) as session:
                    session.run(
                        ["SET DateStyle = German; SET TimeZone = 'Asia/Kolkata'", "SET extra_float_digits = -3"][writer]
                    )
                    while not self.stop_event.wait(0.004):
                        self.run_transaction(session, generator, writer)
            except psycopg.OperationalError as error:
                # Before PostgreSQL 17, a client that reads and then writes can rarely deadlock: see the manual.
                is_deadlock = VERSION < 17 and error.sqlstate == "40P01"
                if error.sqlstate and not error.sqlstate.startswith("57P") and not is_deadlock:
                    raise

    def run_transaction(self, session, generator, writer):
        changes = [build_change(generator, writer) for _ in range(3)]
        first, second, third = (f"{change.format('')}; {change.format('model_')}" for change in changes)
        savepoint_end, end = (
            generator.choice(["RELEASE", "ROLLBACK TO"]),
            generator.choice(["COMMIT"] * 4 + ["ROLLBACK"]),
        )
        session.run(f"BEGIN; {first}; SAVEPOINT s; {second}; {savepoint_end} s; {third}; {end}")
        self.commit_count += end == "COMMIT"

    def wait_for_progress(self):
        target_count = self.commit_count + 10
        wait_until(lambda: self.commit_count > target_count or any(client.done() for client in self.clients))

    def __exit__(self, *_):
        self.stop_event.set()
        for client in self.clients:
            client.result()


def create_primary(cluster_factory):
    server = cluster_factory.create_server({"wal_level": "logical"})
    server.psql(
        "CREATE EXTENSION amcheck;"
        + TABLES.format("", "serial", "int")
        + TABLES.format("model_", "bigint", "bigint")
        + ROWS.format("")
        + ROWS.format("model_")
        + PAUSES
    )
    return server


def interrupt_call(server, pool, step, inject_fault):
    caller = server.connect()
    caller.run(f"SET test.step = '{step}'")
    pid, call = caller.info.backend_pid, pool.submit(caller.run, CALL)
    observer = server.connect()
    is_paused = "SELECT application_name = 'paused' FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: call.done() or observer.fetch_value(is_paused, pid))
    assert not call.done(), (step, call.result())
    inject_fault(observer, pid)
    with pytest.raises(psycopg.OperationalError):
        call.result()


def check_tables(session):
    assert session.fetch_column(DIFFERENCES) == [0, 0] and session.fetch_row(CHECK_STORAGE) == (3, 0)


def finish_adoption(server, writers):
    db = server.connect()
    db.run(CALL)
    writers.wait_for_progress()
    assert db.fetch_rows("TABLE pgsnowflake.snowflake_adoptions") == []
    assert db.fetch_row("""SELECT pg_typeof(t)::text, convalidated, obj_description(oid) FROM c, pg_constraint
                           WHERE conname = 'c_t_fkey' LIMIT 1""") == ("bigint", True, None)
    return db


def test_rows_equal_the_model_after_faults_at_each_step(cluster_factory, pool):
    server, subscriber = create_primary(cluster_factory), cluster_factory.create_server().connect()
    standby = cluster_factory.create_standby(server)
    server.psql("CREATE PUBLICATION p FOR TABLE t, c, model_t, model_c")
    subscriber.run(
        "CREATE EXTENSION amcheck;" + "".join(TABLES.format(prefix, "bigint", "bigint") for prefix in ["", "model_"])
    )
    subscriber.run(f"CREATE SUBSCRIPTION s CONNECTION 'host={server.base_directory} dbname=postgres' PUBLICATION p")
    wait_until(lambda: subscriber.fetch_value("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
    faults = [
        lambda db, pid: db.run("SELECT pg_cancel_backend(%s)", pid),
        lambda db, pid: db.run("SELECT pg_terminate_backend(%s, 5000)", pid),
        lambda *_: (server.kill(), server.start()),
    ]
    with Writers(server, pool) as writers:
        for step in STEPS:
            for inject_fault in faults:
                interrupt_call(server, pool, step, inject_fault)
                writers.wait_for_progress()
            check_tables(server.connect())
        db = finish_adoption(server, writers)
    check_tables(db)
    standby.wait_for_replay(server)
    check_tables(standby.connect())
    digest = "SELECT md5(string_agg(t::text, '' ORDER BY id)), (SELECT sum(hashtext(c::text)) FROM c) FROM t"
    subscriber.run("ALTER SUBSCRIPTION s DISABLE; ALTER SUBSCRIPTION s ENABLE")
    wait_until(lambda: subscriber.fetch_row(digest) == db.fetch_row(digest))
    check_tables(subscriber)


def test_rows_equal_the_model_after_failovers(cluster_factory, pool):
    server = create_primary(cluster_factory)
    with Writers(server, pool) as writers:
        for step in ["replaying", "ALTER INDEX", "COMMENT"]:
            standby = cluster_factory.create_standby(server)
            interrupt_call(
                server,
                pool,
                step,
                lambda *_, server=server, standby=standby: (standby.wait_for_replay(server), server.kill()),
            )
            standby.promote()
            server = writers.server = standby
            writers.wait_for_progress()
            assert set(server.connect().fetch_column("SELECT phase FROM pgsnowflake.snowflake_adoptions")) == {
                "abandoned"
            }
        check_tables(finish_adoption(server, writers))
