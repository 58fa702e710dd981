"""Every wait is visible in pg_stat_activity, can be cancelled, and obeys statement_timeout."""

import psycopg
import pytest

from harness import VERSION, wait_until


@pytest.fixture
def check_interruptible(pool):
    def check_interruptible(session, monitor, sql, wait_event):
        def is_waiting():
            activity = "SELECT wait_event FROM pg_stat_activity WHERE pid = %s"
            return monitor.fetch_value(activity, session.info.backend_pid) == wait_event

        future = pool.submit(session.run, sql)
        wait_until(is_waiting)
        session.cancel_safe()
        assert isinstance(future.exception(60), psycopg.errors.QueryCanceled)

        session.run("SET statement_timeout = 100")
        assert "statement timeout" in session.expect_error("57014", sql).message_primary
        session.run("RESET statement_timeout")

    return check_interruptible


def test_rate_limit_wait_is_interruptible(db, connect, check_interruptible):
    layout, start_time = '{"sequence_bits": 0}', db.fetch_value("SELECT now()")
    long_batch = f"SELECT snowflake_batch(30000, 0, 0, '{layout}')"  # 30 s of IDs in this layout.
    check_interruptible(db, connect(), long_batch, "SnowflakeRateLimit" if VERSION >= 17 else "Extension")
    # Neither batch completed.
    query = "SELECT snowflake_time(snowflake_next(0, 0, %s), %s) - %s < '29 s'"
    assert db.fetch_value(query, layout, layout, start_time)


def test_wait_for_a_future_high_water_mark_is_interruptible(db, connect, check_interruptible):
    db.run("SELECT setval('pgsnowflake.snowflake_mark', (extract(epoch FROM now()) * 1000)::bigint + 4900)")
    wait_event = "SnowflakeMarkAhead" if VERSION >= 17 else "Extension"
    check_interruptible(db, connect(), "SELECT snowflake_next()", wait_event)


@pytest.mark.parametrize(
    ("blocker", "call", "wait_event"),
    [
        ("ALTER SEQUENCE pgsnowflake.snowflake_mark RESTART", "snowflake_next()", "relation"),
        ("ALTER SEQUENCE s RESTART", "snowflake_ticket('s')", "relation"),
        ("SELECT snowflake_incr('k')", "snowflake_incr('k')", "transactionid"),
        ("SELECT snowflake_once('s', 'k')", "snowflake_once('s', 'k')", "transactionid"),
    ],
)
def test_wait_for_another_transaction_is_interruptible(db, connect, check_interruptible, blocker, call, wait_event):
    db.run("CREATE SEQUENCE s")
    admin = connect("postgres")
    admin.run(f"BEGIN; {blocker}")
    check_interruptible(db, connect(), f"SELECT {call}", wait_event)
    admin.run("ROLLBACK")
    assert db.fetch_value(f"SELECT {call}") > 0


def test_wait_for_a_blocked_mark_file_write_is_interruptible(cluster_factory, pool, check_interruptible):
    server = cluster_factory.create_server()
    renewer, db, monitor = server.connect(), server.connect(), server.connect()
    db.generate_ids(1)
    pipe = server.block_mark_file_write()
    loop = "DO 'BEGIN LOOP PERFORM snowflake_next(), pg_sleep(0.01); END LOOP; END'"
    blocked_renewal = pool.submit(renewer.run, loop)
    event = "SnowflakeMarkWrite" if VERSION >= 17 else "Extension"
    wait_until(lambda: monitor.fetch_value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = %s", event))

    wait_until(lambda: monitor.fetch_value("SELECT mark < now() FROM pgsnowflake.snowflake_status"))
    check_interruptible(db, monitor, "SELECT snowflake_next()", "userlock")

    renewer.cancel_safe()
    pipe.read_bytes()
    assert isinstance(blocked_renewal.exception(60), psycopg.errors.QueryCanceled)
    assert db.fetch_value("SELECT snowflake_next()") > 0
