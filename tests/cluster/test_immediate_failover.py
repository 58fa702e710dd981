"""With healthy clocks, a new primary repeats no ID of the old primary, however little WAL it received."""

import signal

import pytest

from harness import is_increasing, wait_until

# js53 has 128 IDs per millisecond, so this batch reaches the maximum clock drift on any machine.
BURST = "snowflake_batch(140000, 'js53')"
CALL = "snowflake_next('js53')"
CLOCK_DRIFT = "SELECT extract(epoch FROM snowflake_time(snowflake_next()) - clock_timestamp())"


@pytest.mark.parametrize("skew", [None, -0.99], ids=["real clocks", "standby one second behind"])
@pytest.mark.parametrize("history", ["burst", "crash", "crash and burst"])
def test_ids_increase_after_immediate_promotion_of_a_lagging_standby(cluster_factory, history, skew):
    primary = cluster_factory.create_server()
    standby = cluster_factory.create_standby(primary, clock=skew, streaming=False)
    if "crash" in history:
        primary.connect().fetch_ids(BURST)
        primary.stop(signal.SIGQUIT)
        primary.start()
    db = primary.connect()
    db.run("BEGIN")
    old_ids = db.fetch_ids(BURST) if "burst" in history else db.generate_ids(1000, CALL)
    primary.kill()
    standby.promote()
    assert is_increasing(old_ids, standby.connect().generate_ids(1000, CALL))


def test_ids_increase_in_another_database_after_a_clean_switchover(cluster_factory):
    primary = cluster_factory.create_server()
    primary.create_database("other")
    standby = cluster_factory.create_standby(primary)
    old_ids = primary.connect().fetch_ids(BURST)
    primary.stop()
    standby.promote()
    assert is_increasing(old_ids, standby.connect("other").generate_ids(1000, CALL))


def test_ids_increase_if_a_promoted_standby_restarts_before_its_first_id(cluster_factory):
    primary = cluster_factory.create_server()
    standby = cluster_factory.create_standby(primary, clock=-0.99, streaming=False)
    old_ids = primary.connect().fetch_ids(BURST)
    primary.kill()
    standby.promote()
    standby.restart()
    assert is_increasing(old_ids, standby.connect().generate_ids(1000, CALL))


@pytest.mark.parametrize("generate_before", [False, True])
def test_ids_increase_after_immediate_restore_of_a_snapshot(cluster_factory, generate_before):
    primary = cluster_factory.create_server()
    if generate_before:
        primary.connect().generate_ids(1)
    snapshot = cluster_factory.create_backup(primary, clock=-0.99)
    if generate_before:
        db = primary.connect()
        wait_until(lambda: db.fetch_value("SELECT mark_lead = '0' FROM snowflake_health()"))
    old_ids = primary.connect().fetch_ids(BURST)
    primary.kill()
    snapshot.start()
    assert is_increasing(old_ids, snapshot.connect().generate_ids(1000, CALL))


def test_clock_drift_is_at_most_one_second_after_a_restart(cluster_factory):
    server = cluster_factory.create_server()
    for _ in range(2):
        db = server.connect()
        assert db.fetch_value(CLOCK_DRIFT) <= 1
        assert 0.5 < db.measure_burst_drift() <= 1
        server.stop(signal.SIGQUIT)
        server.start()


def test_first_id_of_a_new_cluster_or_long_after_startup_is_not_delayed(cluster_factory):
    """An ID that had waited for the minimum timestamp would be almost one second ahead of the clock."""
    primary = cluster_factory.create_server()
    standby = cluster_factory.create_standby(primary)
    primary.restart()
    assert primary.connect().fetch_value(CLOCK_DRIFT) <= 0

    standby.promote()
    for server in (standby, primary):
        if server is primary:
            server.restart()
        db = server.connect()
        uptime_query = "SELECT now() > backend_start + '2.1 s' FROM pg_stat_activity WHERE backend_type = 'walwriter'"
        wait_until(lambda db=db, uptime_query=uptime_query: db.fetch_rows(uptime_query) == [(True,)])
        assert db.fetch_value(CLOCK_DRIFT) <= 0
