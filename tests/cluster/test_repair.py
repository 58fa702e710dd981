"""snowflake_repair_clock returns new IDs to the present after a forward clock jump."""

import os
import signal
import threading
import time

import numpy as np

from harness import are_distinct, is_increasing, wait_until
from harness.leases import build_lease_settings, create_registry, reload_settings, wait_for_recovery
from harness.manual import read_example

HOUR = 3600
REPAIR = "SELECT snowflake_repair_clock()"
IS_CURRENT = "SELECT snowflake_time(snowflake_next()) <= clock_timestamp() + '1 s'"


def generate_with_clock_ahead(server, sessions, jump_seconds):
    server.set_clock(jump_seconds)
    batches = [session.generate_ids(1000) for session in sessions]
    server.set_clock(0)
    return batches


def test_health_names_the_repair_which_only_a_superuser_can_run(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    server.psql("CREATE ROLE alice LOGIN; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO alice")
    admin, owner = server.connect(), server.create_database("shop", owner="alice")
    assert "nothing to repair" in admin.expect_error("55000", REPAIR).message_primary
    server.set_clock(3 * HOUR)
    owner.generate_ids(1)
    assert "correct it first" in admin.expect_error("55000", REPAIR).message_hint
    server.set_clock(0)

    status_query = "SELECT can_draw, error_code, problem, hint FROM snowflake_health()"
    can_draw, error_code, problem, hint = owner.fetch_row(status_query)
    assert (can_draw, error_code) == (True, None) and "s in the future" in problem and REPAIR in hint
    owner.expect_error("42501", REPAIR)
    assert not owner.fetch_value(IS_CURRENT)
    admin.run(read_example("repair-clock"))
    assert owner.fetch_row(status_query) == (True, None, None, None) and owner.fetch_rows(read_example("alert")) == []
    assert owner.fetch_value(IS_CURRENT) and server.read_log().count("has caught up") == 1


def test_no_id_repeats_under_traffic_through_two_jumps_and_when_the_clock_reaches_them(cluster_factory, pool):
    server = cluster_factory.create_server(clock=0)
    admin, other = server.connect(), server.create_database("other")
    stop_event, batches = threading.Event(), [[] for _ in range(3)]

    def run_client(session, client_batches):
        while not stop_event.is_set():
            client_batches.append(session.generate_ids(2000))

    def wait_for_progress():
        counts = [len(client_batches) + 3 for client_batches in batches]
        wait_until(lambda: all(map(int.__ge__, map(len, batches), counts)) or any(it.done() for it in clients))

    sessions = [server.connect(name) for name in ("postgres", "postgres", "other")]
    clients = [pool.submit(run_client, *arguments) for arguments in zip(sessions, batches, strict=True)]
    try:
        for jump_seconds in (HOUR, 2 * HOUR):
            wait_for_progress()
            jump_time = time.time()
            for offset_seconds in (jump_seconds, 0):
                server.set_clock(offset_seconds)
                wait_for_progress()
            assert not other.fetch_value(IS_CURRENT)
            admin.run(REPAIR)
            assert admin.fetch_value(IS_CURRENT) and other.fetch_value(IS_CURRENT)
        # The clock passes through the times at which it generated IDs during the second jump.
        server.set_clock(jump_time + 2 * HOUR - time.time() - 0.3)
        time.sleep(1)
        wait_for_progress()
    finally:
        stop_event.set()
    assert [client.result() for client in clients] == [None] * 3
    assert are_distinct(*(batch for client_batches in batches for batch in client_batches))


def test_repair_covers_a_start_with_the_clock_ahead_and_survives_a_crash(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    server.create_database("other")
    connect_all = lambda: [server.connect(name) for name in ("postgres", "other")]  # noqa: E731
    before = server.connect().generate_ids(1000)
    server.set_clock(20 * 24 * HOUR)
    server.restart()
    future = generate_with_clock_ahead(server, connect_all(), 20 * 24 * HOUR)
    future_time = server.connect().fetch_value("SELECT snowflake_time(%s)", int(future[0][0])).timestamp()
    server.restart()
    server.psql(REPAIR)
    server.kill()
    server.start()
    server.set_clock(10)
    assert is_increasing(before, *(session.generate_ids(1000) for session in connect_all()), *future)

    server.set_clock(future_time - time.time())
    assert is_increasing(*future, server.connect().generate_ids(1000))


def test_standby_rejects_the_repair_and_continues_from_the_future_mark(cluster_factory):
    primary = cluster_factory.create_server(clock=0)
    db = primary.connect()
    future = generate_with_clock_ahead(primary, [db], HOUR)
    standby = cluster_factory.create_standby(primary)
    standby.connect().expect_error("25006", REPAIR)
    db.run(REPAIR)
    present = db.generate_ids(1000)
    primary.stop()
    standby.promote()
    assert "catches up with the IDs at" in standby.connect().expect_error("55000", REPAIR).message_hint
    assert is_increasing(present, *future, standby.connect().generate_ids(1000))


def test_repair_that_waits_for_a_suspended_backend_can_be_cancelled(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    admin, db, suspended = server.connect(), server.connect(), server.connect()
    future = generate_with_clock_ahead(server, [db], HOUR)
    admin.run("SET statement_timeout = '200 ms'")
    os.kill(suspended.info.backend_pid, signal.SIGSTOP)
    try:
        admin.expect_error("57014", REPAIR)
    finally:
        os.kill(suspended.info.backend_pid, signal.SIGCONT)
    assert is_increasing(*future, db.generate_ids(1000))
    server.psql(REPAIR)
    assert db.fetch_value(IS_CURRENT)


def test_repair_replaces_the_lease(cluster_factory):
    registry = create_registry(cluster_factory, max_duration="2 hours")
    server = cluster_factory.create_server(build_lease_settings(registry), clock=0)
    db = server.connect()
    before = db.generate_ids(1000)
    (future,) = generate_with_clock_ahead(server, [db], 600)
    db.run(REPAIR)
    after = db.generate_ids(1000)
    assert is_increasing(before, after, future) and db.fetch_value(IS_CURRENT)
    assert len(np.unique(np.concatenate([future, after]) >> 12 & 31)) == 2


def test_revert_after_a_repair_continues_above_deleted_future_keys(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    db.run("CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next())")
    insert = "INSERT INTO events DEFAULT VALUES RETURNING id"
    server.set_clock(HOUR)
    future_id = db.fetch_value(insert)
    server.set_clock(0)
    db.run(f"DELETE FROM events; {REPAIR}")
    db.run("SELECT snowflake_revert('events', 'id')")
    assert db.fetch_value(insert) > future_id


def test_mark_file_that_is_older_than_the_rows_is_detected_after_a_repair(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    generate_with_clock_ahead(server, [db], HOUR)
    db.run(REPAIR)
    db.generate_ids(1)
    # As in a backup that copies the file, and then includes more WAL.
    old_contents = server.mark_file.read_bytes()
    server.set_clock(3)
    later = db.generate_ids(1000)
    server.stop()
    server.mark_file.write_bytes(old_contents)
    server.set_clock(-60)
    server.start()
    assert is_increasing(later, server.connect().generate_ids(1000))


def test_repair_times_out_behind_an_idle_copy_and_generation_continues(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    admin, db, loader = server.connect(), server.connect(), server.connect()
    future = generate_with_clock_ahead(server, [db], HOUR)
    loader.run("CREATE TABLE t (id int)")
    with loader.cursor().copy("COPY t FROM STDIN"):
        wait_event = f"SELECT wait_event FROM pg_stat_activity WHERE pid = {loader.info.backend_pid}"
        wait_until(lambda: db.fetch_value(wait_event) == "ClientRead")
        assert "idle COPY" in admin.expect_error("55P03", REPAIR).message_hint
        assert is_increasing(*future, db.generate_ids(1000))
    admin.run(REPAIR)
    assert db.fetch_value(IS_CURRENT)


def test_standby_reports_a_future_mark_that_no_lease_can_cover_until_longest_is_raised(cluster_factory, id_checker):
    registry, primary = create_registry(cluster_factory), cluster_factory.create_server(clock=0)
    generate_with_clock_ahead(primary, [primary.connect()], 3 * HOUR)
    standby = cluster_factory.create_standby(primary)
    reload_settings(standby, build_lease_settings(registry))
    db = standby.connect()
    assert "too far apart" in db.fetch_value("SELECT problem FROM snowflake_health() WHERE NOT can_draw")
    registry.psql(read_example("raise-longest"))
    standby.promote()
    assert wait_for_recovery(id_checker, db) == (1, 0)
