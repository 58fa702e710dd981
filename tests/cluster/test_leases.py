"""Servers that lease their nodes. `id_checker` compares all IDs that any client received."""

import contextlib
import signal
from datetime import timedelta

import psycopg
import pytest

from harness import wait_until
from harness.cluster import VERSION
from harness.leases import (
    LEASE_STATUS,
    LEASE_WORKER_PIDS,
    NEXT,
    build_conninfo,
    build_lease_settings,
    create_registry,
    expect_lease_error,
    reload_settings,
    suspend_server,
    wait_for_recovery,
)


def test_servers_with_identical_settings_lease_distinct_nodes(cluster_factory, pool, id_checker):
    registry = create_registry(cluster_factory)
    sessions = [cluster_factory.create_server(build_lease_settings(registry)).connect() for _ in range(3)]
    assert sessions[0].fetch_column(LEASE_WORKER_PIDS) == [] and sessions[0].fetch_row(LEASE_STATUS) == (None,) * 4
    assert registry.psql("SELECT count(holder) FROM pgsnowflake.snowflake_leases") == "0\n"
    nodes = list(pool.map(lambda db: [id_checker.generate_ids(db, 50_000) for _ in range(5)][-1], sessions))
    # A call skips the nodes that a concurrent one has locked, so the machines need not be consecutive.
    held_nodes = "SELECT datacenter, machine FROM pgsnowflake.snowflake_leases WHERE held ORDER BY machine"
    assert sorted(nodes) == registry.connect().fetch_rows(held_nodes)

    db = sessions[0]
    db.run("CREATE TABLE t (id snowflake_serial); CREATE TABLE u (id serial); SELECT snowflake_adopt('u', 'id')")
    calls = ["snowflake_once('a', 'b')", "(snowflake_batch(3))[3]", "snowflake_last()"]
    ids = [db.fetch_value(f"INSERT INTO {table} DEFAULT VALUES RETURNING id") for table in "tu"]
    ids += [db.fetch_value(f"SELECT {call}") for call in calls]
    assert {db.fetch_value("SELECT snowflake_machine(%s)", id) for id in ids} == {nodes[0][1]}
    health = db.fetch_row("SELECT datacenter, machine, node_source, can_draw FROM snowflake_health()")
    assert health == (*nodes[0], "lease", True)
    assert len(db.fetch_column(LEASE_WORKER_PIDS)) == 1
    with open(f"/proc/{db.info.backend_pid}/maps") as maps:
        assert "libpq" not in maps.read()


def test_server_without_a_registry_starts_no_lease_worker(db):
    db.run(NEXT)
    assert db.fetch_column(LEASE_WORKER_PIDS) == [] and db.fetch_row(LEASE_STATUS) == (1, None, None, None)


def test_lease_duration_starts_short_and_grows_to_lease_time(cluster_factory, id_checker):
    registry = create_registry(cluster_factory)
    db = cluster_factory.create_server(build_lease_settings(registry, lease_time="6s")).connect()
    node = id_checker.generate_ids(db)
    assert db.fetch_row(LEASE_STATUS)[2] < timedelta(seconds=7.2)
    wait_until(lambda: db.fetch_row(LEASE_STATUS)[2] > timedelta(seconds=5.5))
    assert id_checker.generate_ids(db) == node and db.fetch_row(LEASE_STATUS)[2] < timedelta(seconds=9)


def test_server_can_be_its_own_registry(cluster_factory, id_checker):
    server = create_registry(cluster_factory)
    reload_settings(server, build_lease_settings(server))
    assert id_checker.generate_ids(server.connect()) == (1, 0)
    server.restart()
    assert id_checker.generate_ids(server.connect()) == (1, 1)


@pytest.mark.parametrize("clone_method", ["base backup", "split brain"])
def test_clone_leases_a_different_node_from_its_source(cluster_factory, pool, id_checker, clone_method):
    source = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory)))
    id_checker.generate_ids(source.connect())
    if clone_method == "base backup":
        clone = cluster_factory.create_backup(source)
        clone.start()
    else:
        clone = cluster_factory.create_standby(source)
        clone.connect().expect_error("25006", NEXT)
        assert clone.connect().fetch_column(LEASE_WORKER_PIDS) == []
        clone.promote()
    sessions = [source.connect(), clone.connect()]
    nodes = pool.map(lambda db: {id_checker.generate_ids(db, 100_000) for _ in range(15)}, sessions)
    assert list(nodes) == [{(1, 0)}, {(1, 1)}]


@pytest.mark.skipif(VERSION < 16, reason="libfaketime misses a worker that is forked inside a signal handler")
@pytest.mark.parametrize("shift_registry_clock", [False, True])
def test_promoted_standby_with_a_slow_clock_leases_a_new_node(cluster_factory, id_checker, shift_registry_clock):
    registry = create_registry(cluster_factory, clock=0)
    primary = cluster_factory.create_server(build_lease_settings(registry))
    standby = cluster_factory.create_standby(primary, clock=-3600, streaming=False)
    id_checker.generate_ids(primary.connect(), 500_000)
    primary.kill()
    standby.promote()
    db = standby.connect()
    if shift_registry_clock:
        registry.set_clock(-3600)
    else:
        expect_lease_error(db, "55000", "the clocks are too far apart")
        assert registry.psql("SELECT count(holder) FROM pgsnowflake.snowflake_leases") == "1\n"
        standby.set_clock(0)
    assert wait_for_recovery(id_checker, db) == (1, 1)


@pytest.mark.parametrize(("offset_seconds", "expect_success"), [(3, True), (-600, True), (30, False), (-7200, False)])
def test_registry_clock_does_not_shift_id_timestamps(cluster_factory, id_checker, offset_seconds, expect_success):
    registry = create_registry(cluster_factory, clock=offset_seconds)
    db = cluster_factory.create_server(build_lease_settings(registry)).connect()
    if expect_success:
        id_checker.generate_ids(db)
        assert db.fetch_value("SELECT snowflake_time(snowflake_next()) <= clock_timestamp() + '1 s'")
    else:
        expect_lease_error(db, "55000", "the clocks are too far apart")


def test_server_whose_clock_is_ahead_requests_a_lease_that_covers_its_clock(cluster_factory, id_checker):
    db = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory)), clock=600).connect()
    assert id_checker.generate_ids(db) == (1, 0) and db.fetch_row(LEASE_STATUS)[2] < timedelta(seconds=10)


def test_server_suspended_past_its_lease_generates_no_duplicates(cluster_factory, id_checker):
    registry = create_registry(cluster_factory, node_count=1, max_duration="2 s")
    # The server's clock does not advance during the suspension, so it cannot detect that its lease has expired.
    suspended = cluster_factory.create_server(build_lease_settings(registry), clock=0)
    other = cluster_factory.create_server(build_lease_settings(registry)).connect()
    db = suspended.connect()
    id_checker.generate_ids(db)
    with suspend_server(suspended):
        wait_until(lambda: registry.psql("SELECT held FROM pgsnowflake.snowflake_leases") == "f\n")
        assert id_checker.generate_ids(other, 500_000) == (1, 0)
        suspended.set_clock(-2.5)
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="no free node"):
        while True:
            id_checker.generate_ids(db)
            id_checker.generate_ids(other)
    registry.psql("SELECT snowflake_add_nodes('servers', 1, 1, 1)")
    assert wait_for_recovery(id_checker, db) == (1, 1)


@pytest.mark.parametrize("outage_kind", ["down", "crashed", "suspended", "locked"])
def test_registry_outage_stops_generation_only_from_lease_expiry_to_recovery(cluster_factory, id_checker, outage_kind):
    registry = create_registry(cluster_factory)
    server = cluster_factory.create_server(build_lease_settings(registry, lease_time="3s"))
    db = server.connect()
    id_checker.generate_ids(db)
    with contextlib.ExitStack() as outage:
        if outage_kind == "suspended":
            outage.enter_context(suspend_server(registry))
        elif outage_kind == "locked":
            outage.enter_context(registry.connect()).run("BEGIN; LOCK pgsnowflake.snowflake_nodes")
        else:
            registry.stop(signal.SIGINT if outage_kind == "down" else signal.SIGQUIT)
            outage.callback(registry.start)
        id_checker.generate_ids(db)
        expect_lease_error(db, "55000", "timed out" if outage_kind == "locked" else "cannot be reached")
        assert db.fetch_row(LEASE_STATUS)[2] == timedelta(0) and db.fetch_row(LEASE_STATUS)[3]
    wait_for_recovery(id_checker, db)
    wait_until(lambda: "is being renewed again" in server.read_log())
    assert 1 <= server.read_log().count("could not get or renew the lease") <= 3
    assert db.fetch_row(LEASE_STATUS)[3] is None


def test_registry_failover_that_loses_grants_causes_no_duplicates(cluster_factory, pool, id_checker):
    registry = create_registry(cluster_factory, node_count=8)
    standby = cluster_factory.create_standby(registry, streaming=False)
    servers = [cluster_factory.create_server(build_lease_settings(standby, registry)) for _ in range(3)]
    old_nodes = [id_checker.generate_ids(server.connect()) for server in servers[:2]]
    registry.kill()
    standby.promote()
    sessions = [server.connect() for server in servers]
    assert id_checker.generate_ids(sessions[2]) not in old_nodes

    def wait_for_new_node(db):
        return wait_until(lambda: (node := id_checker.generate_ids(db)) not in old_nodes and node)

    assert len(set(pool.map(wait_for_new_node, sessions))) == 3


def test_server_whose_clock_jumps_ahead_moves_from_a_server_node_to_an_ordinary_one(cluster_factory, id_checker):
    registry = create_registry(cluster_factory)
    registry.psql("CALL snowflake_lease('servers', 'another')")
    server = cluster_factory.create_server(build_lease_settings(registry), clock=0)
    db = server.connect()
    assert id_checker.generate_ids(db) == (1, 1)
    server.set_clock(600)
    assert id_checker.generate_ids(db) == (1, 4)


def test_registry_in_the_cluster_recovers_from_consecutive_events(cluster_factory, id_checker):
    server = create_registry(cluster_factory)
    # A socket directory that always points to the primary.
    primary_link = cluster_factory.base_directory / "primary"
    primary_link.symlink_to(server.base_directory)
    conninfo = f"host={primary_link} dbname=postgres user=holder"
    reload_settings(server, build_lease_settings(server) | {"pg_snowflake.registry": conninfo})
    for event in ["backend kill", "failover", "switchover", "kill", "kill", "failover", "kill", "kill"]:
        is_promotion = event in ("failover", "switchover")
        standby = is_promotion and cluster_factory.create_standby(server, streaming=event == "switchover")
        db = server.connect()
        # A quarantine of an hour would exceed the timeout.
        wait_for_recovery(id_checker, db)
        if event == "backend kill":
            server.kill_backend(db.info.backend_pid)
            continue
        server.stop() if event == "switchover" else server.kill()
        if standby:
            server = standby
            primary_link.unlink()
            primary_link.symlink_to(server.base_directory)
            server.promote()
        else:
            server.start()
    wait_for_recovery(id_checker, server.connect())
    long_quarantines = "SELECT machine % 4 FROM pgsnowflake.snowflake_leases WHERE ends > now() + '5 min'"
    assert set(server.connect().fetch_column(long_quarantines)) == {0}


def test_crash_loop_does_not_exhaust_the_pool(cluster_factory, id_checker):
    server = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory, node_count=8)))
    for crash_index in range(12):
        db = server.connect()
        id_checker.generate_ids(db)
        if crash_index % 2:
            server.kill_backend(db.info.backend_pid)
        else:
            server.kill()
            server.start()


def test_exhausted_pool_raises_an_error_until_a_node_is_released(cluster_factory, id_checker):
    registry = create_registry(cluster_factory, node_count=1)
    other_lease = registry.connect().fetch_row("CALL snowflake_lease('servers', 'another')")
    db = cluster_factory.create_server(build_lease_settings(registry)).connect()
    expect_lease_error(db, "54000", "no free node")
    registry.connect().run("CALL snowflake_release(%s, now())", other_lease[0])
    assert id_checker.generate_ids(db) == (1, 0)


@pytest.mark.parametrize(
    ("setting", "value", "expected_text"),
    [
        ("registry", "{} password=secret", "contains a password"),
        ("registry", "postgresql://holder:secret@/postgres", "contains a password"),
        ("registry", "secret", "not a valid connection string"),
        ("registry", "{} dbname=template1", "pgsnowflake"),
        ("pool", "Servers", 'no pool named "Servers"'),
        ("machine", "1", "are both set"),
    ],
)
def test_invalid_lease_setting_is_reported_without_logging_the_password(cluster_factory, setting, value, expected_text):
    registry = create_registry(cluster_factory)
    settings = build_lease_settings(registry) | {f"pg_snowflake.{setting}": value.format(build_conninfo(registry))}
    server = cluster_factory.create_server(settings)
    expect_lease_error(server.connect(), "55000", expected_text)
    assert "secret" not in server.read_log()


def test_reload_can_set_change_and_remove_the_registry(cluster_factory, id_checker):
    first, second = create_registry(cluster_factory), create_registry(cluster_factory)
    second.psql("SELECT snowflake_add_nodes('low', 0, 9, 9); CALL snowflake_lease('servers', 'another')")
    server = cluster_factory.create_server({"pg_snowflake.datacenter": 31})
    db = server.connect()
    for settings, node in [
        ({}, (31, 1)),
        (build_lease_settings(first), (1, 0)),
        ({"pg_snowflake.registry": f"{build_conninfo(first)} application_name=same"}, (1, 0)),
        (build_lease_settings(second), (1, 1)),
        ({"pg_snowflake.pool": "low"}, (0, 9)),
        ({"pg_snowflake.registry": "", "pg_snowflake.machine": 2, "pg_snowflake.datacenter": 0}, (0, 2)),
        (build_lease_settings(first) | {"pg_snowflake.pool": "servers"}, (1, None)),
    ]:
        reload_settings(server, settings)
        expected_nodes = [node, *[(1, machine) for machine in range(32) if node[1] is None]]
        wait_until(lambda expected_nodes=expected_nodes: id_checker.generate_ids(db) in expected_nodes)
        wait_until(lambda node=node: len(db.fetch_column(LEASE_WORKER_PIDS)) == (node not in [(31, 1), (0, 2)]))
        # Generates IDs ahead of the clock, which the IDs of the next node must exceed.
        id_checker.record_ids(db.info.host, db.fetch_ids("(snowflake_batch(3000000))[2999990:]"))


def test_statement_with_stale_settings_does_not_repeatedly_end_the_lease(cluster_factory, pool):
    registry, server = create_registry(cluster_factory), cluster_factory.create_server()
    db, stale_session = server.connect(), server.connect()
    query = "SELECT snowflake_next(), pg_sleep(0.01) FROM generate_series(1, 300)"
    long_statement = pool.submit(stale_session.run, query)
    db.wait_for_pg_sleep(stale_session)
    reload_settings(server, build_lease_settings(registry))
    while not long_statement.done():
        db.run(NEXT)
    long_statement.result()
    assert 1 <= server.read_log().count("leased datacenter") <= 2


def test_ids_increase_when_a_configured_node_replaces_a_misconfigured_lease(cluster_factory, id_checker):
    server = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory)), clock=0)
    db = server.connect()
    id_checker.record_ids(db.info.host, db.fetch_ids("(snowflake_batch(3000000))[2999990:]"))
    server.set_clock(-60)
    reload_settings(server, {"pg_snowflake.pool": "mistyped"})
    wait_until(lambda: db.fetch_row(LEASE_STATUS)[3])
    reload_settings(server, {"pg_snowflake.registry": "", "pg_snowflake.machine": 2})
    assert id_checker.generate_ids(db) == (0, 2)


def test_explicit_node_that_belongs_to_the_lease_pool_is_rejected(cluster_factory):
    registry = create_registry(cluster_factory)
    server = cluster_factory.create_server(build_lease_settings(registry))
    db = server.connect()
    for arguments in ["1, 7", "0, 39, 'leaf'", "0, -1"]:
        db.expect_error("22023", f"SELECT snowflake_next(), snowflake_next({arguments})")
    db.expect_error("22023", "SELECT snowflake_batch(2, 1, 0)")
    db.run("SELECT snowflake_next(2, 7), snowflake_next(0, 39, 'instagram')")

    server.psql("CREATE ROLE app LOGIN")
    option_session = server.connect(user="app", options="-c pg_snowflake.registry=")
    for call in [NEXT, "SELECT snowflake_next(1, 7)"]:
        assert "registry was rejected" in option_session.expect_error("55000", call).message_primary
    set_session = server.connect(user="app")
    set_session.run("SET pg_snowflake.registry = ''; SET pg_snowflake.machine = 7")
    assert set_session.fetch_value("SELECT snowflake_machine(snowflake_next())") == 0
