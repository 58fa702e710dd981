"""ID generation while the wall clock of a running server jumps."""

import itertools
import time

import pytest

from harness import are_distinct, is_increasing
from harness.manual import read_example

HOUR = 3600
YEAR = 365 * 24 * HOUR
CLOCK_BEHIND_MESSAGE, CAUGHT_UP_MESSAGE = "behind the IDs", "has caught up"


def test_backward_clock_jump_causes_no_duplicate_error_or_stall(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    before = db.fetch_ids("snowflake_batch(50000)")
    server.set_clock(-HOUR)
    assert is_increasing(before, db.generate_ids(20_000), server.connect().generate_ids(20_000))

    db.run("SELECT snowflake_next(5, 5)")
    assert (server.read_log().count(CLOCK_BEHIND_MESSAGE), server.read_log().count(CAUGHT_UP_MESSAGE)) == (1, 0)
    server.set_clock(1)
    db.generate_ids(5000)
    assert (server.read_log().count(CLOCK_BEHIND_MESSAGE), server.read_log().count(CAUGHT_UP_MESSAGE)) == (1, 1)


def test_rate_limit_applies_to_a_burst_while_the_clock_is_behind(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    before = db.generate_ids(1)
    server.set_clock(-HOUR)
    start_time = time.monotonic()
    burst = db.fetch_ids("snowflake_batch(10000000)")
    elapsed_seconds = time.monotonic() - start_time
    assert is_increasing(before, burst)
    assert db.fetch_value("SELECT waits FROM pgsnowflake.snowflake_status") > 0
    assert ((burst[-1] >> 22) - (burst[0] >> 22)) / 1000 <= elapsed_seconds + 1.01

    server.kill()
    server.start()
    assert is_increasing(burst[-1:], server.connect().generate_ids(10))


def test_ids_are_unique_and_increasing_while_the_clock_oscillates(cluster_factory, pool):
    server = cluster_factory.create_server(clock=0)

    def run_client(session):
        return [session.generate_ids(1000) for _ in range(60)]

    clients = [pool.submit(run_client, server.connect()) for _ in range(4)]
    for offset in itertools.cycle([-5, 0, -HOUR, 3, -0.01, HOUR]):
        server.set_clock(offset)
        time.sleep(0.005)
        if all(client.done() for client in clients):
            break
    assert all(is_increasing(*client.result()) for client in clients)
    assert are_distinct(*(batch for client in clients for batch in client.result()))


def test_clock_outside_the_layout_range_raises_an_error_and_changes_no_state(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    server.set_clock(1_500_000_000 - time.time())
    assert "before the layout's epoch" in db.expect_error("2200H", "SELECT snowflake_next()").message_primary
    server.set_clock(70 * YEAR)
    db.run("SET pg_snowflake.accept_future_mark = on")
    assert "the layout ended at 2091" in db.expect_error("2200H", "SELECT snowflake_next()").message_primary
    assert server.mark_file.read_text().startswith("pg_snowflake 3 0 ")

    server.set_clock(0)
    before = db.generate_ids(100)
    assert db.fetch_value("SELECT abs(extract(epoch FROM lead)) < 60 FROM pgsnowflake.snowflake_status")
    server.set_clock(1_500_000_000 - time.time())
    assert is_increasing(before, db.generate_ids(100))


@pytest.mark.parametrize("generate_before", [False, True])
@pytest.mark.parametrize("jump_seconds", [31 * 24 * HOUR, 19 * YEAR])
def test_forward_clock_jump_is_rejected_and_does_not_affect_later_ids(cluster_factory, jump_seconds, generate_before):
    server = cluster_factory.create_server(clock=0)
    server.restart()
    db = server.connect()
    calls = ["snowflake_next()", "snowflake_next('twitter')", "snowflake_uuid7()"]
    if generate_before:
        db.run(f"SELECT {', '.join(calls)}")
    server.set_clock(jump_seconds)
    for call in calls:
        assert "leapt forward" in db.expect_error("55000", f"SELECT {call}").message_primary
    server.set_clock(0)
    for _ in range(2):
        assert server.connect().fetch_value("""
            SELECT greatest(snowflake_time(snowflake_next()), snowflake_time(snowflake_next('twitter'), 'twitter'),
                snowflake_uuid_time(snowflake_uuid7())) <= clock_timestamp() + '1 s'""")
        server.restart()


def test_forward_clock_jump_is_accepted_after_superuser_override_or_restart(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    is_current_query = "SELECT snowflake_time(snowflake_next()) >= date_trunc('second', now())"
    server.set_clock(YEAR)
    hint = server.connect().expect_error("55000", is_current_query).message_hint
    server.psql(hint.partition("after: ")[2] + is_current_query)
    assert server.connect().fetch_value(is_current_query)
    server.set_clock(2 * YEAR)
    server.restart()
    assert server.connect().fetch_value(is_current_query)


def test_documented_procedure_resets_the_high_water_mark_after_a_forward_clock_jump(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    server.create_database("other")
    connect_all = lambda: [server.connect(name) for name in ("postgres", "other")]  # noqa: E731
    before = [db.generate_ids(1000) for db in connect_all()]
    server.set_clock(20 * 24 * HOUR)
    future = [db.generate_ids(1000) for db in connect_all()]
    server.set_clock(0)
    server.restart()
    assert is_increasing(*before, *future, server.connect().generate_ids(1))
    assert CLOCK_BEHIND_MESSAGE in server.read_log()

    for name in ("postgres", "other"):
        server.psql(read_example("reset-mark"), name)
    server.stop()
    server.mark_file.unlink()
    server.configure({"pg_snowflake.machine": 2})
    server.start()

    after = [db.generate_ids(1000) for db in connect_all()]
    assert is_increasing(*before, *after, *future)
    assert server.connect().fetch_row("SELECT machine, lead < '5 s' FROM pgsnowflake.snowflake_status") == (2, True)


def test_correcting_a_clock_that_was_wrong_at_startup_is_not_a_clock_jump(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    server.connect().generate_ids(1)
    server.set_clock(-5 * YEAR)
    server.restart()
    server.set_clock(0)
    assert server.connect().fetch_value("SELECT snowflake_uuid_time(snowflake_uuid7()) > now() - interval '1 s'")
