"""A registry returns only durable leases, detects that it may have lost some, and does not lease their nodes again."""

import signal
import subprocess
from datetime import timedelta

import pytest

from harness import wait_until
from harness.leases import build_lease_settings, create_registry, reload_settings
from harness.registry import LEASE, RELEASE, RENEW, acquire_lease, exhaust_pool, find_overlaps

QUARANTINE_COUNT = "SELECT count(*) FROM pgsnowflake.snowflake_leases WHERE held_back"


def test_lease_is_durable_with_synchronous_commit_off(cluster_factory):
    registry = cluster_factory.create_server({"synchronous_commit": "off", "wal_writer_delay": "10s"})
    db = registry.connect()
    db.run("SET synchronous_commit = on; SELECT snowflake_add_nodes('p', 0, 0, 0)")
    db = registry.connect()
    lease = acquire_lease(db, "1 min")
    assert db.fetch_value("SHOW synchronous_commit") == "off"
    registry.kill()
    registry.start()
    assert registry.connect().fetch_value("SELECT ends FROM pgsnowflake.snowflake_leases") == lease.ends


def prepare_failover(cluster_factory, registry, method):
    """Copies `registry` by `method`. Returns a function that replaces the registry with the copy, and returns it."""
    if method == "dump":
        dump = registry.run_program("pg_dump", "postgres")
        new_registry = cluster_factory.create_server()
        return lambda: (new_registry.psql(dump), new_registry)[1]
    if method == "data":
        dump = registry.run_program("pg_dump", "--data-only", "postgres")
        return lambda: (registry.psql(f"DELETE FROM pgsnowflake.snowflake_nodes;\n{dump}"), registry)[1]
    standby = cluster_factory.create_standby(registry, clock=0, streaming=False)
    standby.set_clock(-3600 if method == "slow standby" else 0)
    return lambda: (registry.kill(), standby.promote(), standby)[2]


@pytest.mark.parametrize("method", ["standby", "slow standby", "dump", "data"])
def test_nodes_of_lost_grants_and_renewals_are_not_leased_again(cluster_factory, method):
    registry = cluster_factory.create_server()
    db = registry.connect()
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 9)")
    current, expiring = acquire_lease(db, "10 min"), acquire_lease(db, "2 s")
    fail_over = prepare_failover(cluster_factory, registry, method)
    # Extends `expiring`, since copying the registry may have taken longer than its 2 s.
    db.run("UPDATE pgsnowflake.snowflake_nodes SET ends = now() + '1 s' WHERE machine = 1")
    lost_leases = [lease._replace(ends=db.fetch_value(RENEW, lease.token, None)) for lease in (current, expiring)]
    lost_leases += [acquire_lease(db) for _ in range(3)]
    wait_until(lambda: db.fetch_value("SELECT now() > %s", expiring.ends))

    db = fail_over().connect()
    assert sorted(lease.machine for lease in exhaust_pool(db)) == [6, 7, 8, 9]
    quarantine_ends = dict(db.fetch_rows("SELECT machine, ends FROM pgsnowflake.snowflake_leases WHERE held_back"))
    assert all(quarantine_ends[lease.machine] > lease.ends for lease in lost_leases)
    if method != "slow standby":
        db.expect_error("55000", RENEW, expiring.token, None)
    assert db.fetch_value(RENEW, current.token, None) == quarantine_ends[0]
    db.run(RELEASE, current.token, current.starts)
    db.expect_error("54000", LEASE, None)


def check_lost_pool(registry, start_successor, add_nodes, lost_count, expected_count):
    """Adds nodes and leases some, then adds the same nodes on a successor that has neither change."""
    registry.psql(add_nodes)
    lost_leases = [acquire_lease(registry.connect()) for _ in range(lost_count)]
    db = start_successor()
    db.run(add_nodes)
    new_leases = exhaust_pool(db)
    assert len(new_leases) == expected_count and not find_overlaps([*lost_leases, *new_leases])


def test_failover_that_loses_the_pool_causes_no_overlapping_leases(cluster_factory):
    registry = cluster_factory.create_server()
    fail_over = prepare_failover(cluster_factory, registry, "standby")
    add_nodes = "SELECT snowflake_add_nodes('p', n, n * 4, n * 4 + 3) FROM generate_series(0, 3) AS n"
    check_lost_pool(registry, lambda: fail_over().connect(), add_nodes, lost_count=7, expected_count=8)


def test_clean_restart_quarantines_no_node_and_quarantine_expires_despite_failing_calls(cluster_factory):
    registry = cluster_factory.create_server(clock=0)
    registry.psql("SELECT snowflake_add_nodes('p', 0, 0, 1)")
    acquire_lease(registry.connect())
    registry.restart()
    acquire_lease(registry.connect())
    assert registry.psql("SELECT count(*) FROM pgsnowflake.snowflake_leases WHERE held_back") == "0\n"

    registry.stop(signal.SIGQUIT)
    registry.start()
    db = registry.connect()
    db.expect_error("54000", LEASE, None)
    registry.set_clock(3600 + 361)
    assert len(exhaust_pool(db)) == 2


def test_recently_expired_leases_count_as_free_nodes_in_recovery(cluster_factory):
    registry = cluster_factory.create_server()
    db = registry.connect()
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 15)")
    for _ in range(10):
        acquire_lease(db, "1 s")
    wait_until(lambda: not db.fetch_value("SELECT bool_or(held) FROM pgsnowflake.snowflake_leases"))
    fail_over = prepare_failover(cluster_factory, registry, "standby")
    lost_leases = [acquire_lease(db) for _ in range(5)]
    assert not find_overlaps([*lost_leases, *exhaust_pool(fail_over().connect())])


def test_restore_is_detected_despite_a_call_between_its_schema_and_data(server, db):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 3)")
    data = server.run_program("pg_dump", "--data-only", "--disable-triggers", db.info.dbname)
    lost_lease = acquire_lease(db)
    db.run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake")
    db.expect_error("55000", RENEW, lost_lease.token, None)
    server.psql(data, db.info.dbname)
    shorten = "UPDATE pgsnowflake.snowflake_nodes SET longest = '1 min'"
    db.run(db.expect_error("55000", shorten).message_hint.removeprefix("First run ").rstrip("."))
    db.run(shorten)
    assert sorted(lease.machine for lease in exhaust_pool(db)) == [2, 3]


def test_two_recoveries_from_the_same_state_lease_different_nodes(db):
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 1023)")
    machines = []
    for _ in range(2):
        db.run("""UPDATE pgsnowflake.snowflake_nodes SET ends = DEFAULT, lot = NULL, token_hash = NULL;
                  DELETE FROM pgsnowflake.snowflake_sentinel""")
        machines.append([acquire_lease(db).machine for _ in range(4)])
    assert machines[0] != machines[1] and min(machines[0] + machines[1]) >= 512


def test_node_moved_to_another_pool_keeps_its_max_lease_duration(db):
    db.run("""SELECT snowflake_add_nodes('p', 0, 1, 1, '1 min'), snowflake_add_nodes('q', 0, 0, 0, '1 hour');
              UPDATE pgsnowflake.snowflake_nodes SET pool = 'p'""")
    assert [lease.ends - lease.starts for lease in exhaust_pool(db)] == [timedelta(hours=1), timedelta(minutes=1)]
    assert db.fetch_column("SELECT longest_ms FROM pgsnowflake.snowflake_survey('p')") == [60_000]


def test_earlier_forward_clock_jump_does_not_extend_a_later_quarantine(cluster_factory):
    registry = cluster_factory.create_server(clock=0)
    db = registry.connect()
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 7)")
    registry.set_clock(30 * 86400)
    acquire_lease(db)
    registry.set_clock(0)
    current = acquire_lease(db)
    registry.stop(signal.SIGQUIT)
    registry.start()
    assert registry.connect().fetch_value(RENEW, current.token, None) < current.ends + timedelta(minutes=10)


@pytest.mark.parametrize("synchronous_commit", ["on", "local", "off"])
def test_call_fails_unless_the_synchronous_standby_confirms_it(cluster_factory, synchronous_commit):
    registry = cluster_factory.create_server()
    registry.psql("SELECT snowflake_add_nodes('p', 0, 0, 1)")
    standby = cluster_factory.create_standby(registry)
    reload_settings(registry, {"synchronous_standby_names": "*"})
    db = registry.connect(options=f"-c synchronous_commit={synchronous_commit}")
    wait_until(lambda: db.fetch_column("SELECT sync_state FROM pg_stat_replication") == ["sync"])
    lease = acquire_lease(db, "1 min")
    standby.stop()
    db.run("SET statement_timeout = 300")
    # The pool has one more node, so the second call shows that the first has released it.
    for sql, *parameters in [(LEASE, None), (LEASE, None), (RENEW, lease.token, None)]:
        assert "have not confirmed" in db.expect_error("57014", sql, *parameters).message_primary
    standby.start()
    db.run("RESET statement_timeout")
    assert acquire_lease(db).machine == 1


def copy_registry(cluster_factory, registry, method):
    """Copies `registry` by `method`. Returns a function that starts the copy, and connects to it."""
    if method == "template":
        registry.psql("CREATE DATABASE spare TEMPLATE postgres", "template1")
        return lambda: registry.connect("spare")
    if method == "base backup":
        copy = cluster_factory.create_backup(registry)
    elif method == "cold copy":
        copy = cluster_factory.create_empty()
        registry.stop()
        subprocess.run(["cp", "--archive", registry.data_directory, copy.data_directory], check=True)
        registry.start()
    else:
        # A clean shutdown leaves the state on disk, and pg_resetwal discards the later changes.
        registry.restart()
        return lambda: (
            registry.kill(),
            (registry.data_directory / "postmaster.pid").unlink(),
            registry.run_program("pg_resetwal", "--force", registry.data_directory),
            registry.start(),
            registry.connect(),
        )[-1]
    return lambda: (copy.start(), copy.connect())[1]


@pytest.mark.parametrize("method", ["template", "base backup", "cold copy", "pg_resetwal"])
def test_copied_or_reset_registry_recovers(cluster_factory, method):
    registry = cluster_factory.create_server({"bgwriter_lru_maxpages": 0})
    registry.psql("SELECT snowflake_add_nodes('p', 0, 0, 7); CALL snowflake_lease('p', 'me')")
    start_copy = copy_registry(cluster_factory, registry, method)
    lost_leases = [acquire_lease(registry.connect()) for _ in range(2)]
    new_leases = exhaust_pool(start_copy())
    assert len(new_leases) == 4 and not find_overlaps([*lost_leases, *new_leases])


def test_base_backup_from_before_the_pool_causes_no_overlapping_leases(cluster_factory):
    registry = cluster_factory.create_server()
    start_copy = copy_registry(cluster_factory, registry, "base backup")
    check_lost_pool(registry, start_copy, "SELECT snowflake_add_nodes('p', 0, 0, 7)", lost_count=3, expected_count=4)


def test_backend_crash_quarantines_no_node(cluster_factory):
    registry = cluster_factory.create_server()
    db = registry.connect()
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 7)")
    lease = acquire_lease(db)
    registry.kill_backend(db.info.backend_pid)
    registry.connect().run(RENEW, lease.token, None)
    registry.restart()
    assert len(exhaust_pool(registry.connect())) == 7 and registry.psql(QUARANTINE_COUNT) == "0\n"


def test_quarantine_of_server_nodes_is_short_and_covers_their_lost_leases(cluster_factory):
    registry = cluster_factory.create_server(clock=0)
    db = registry.connect()
    db.run("SELECT snowflake_add_nodes('p', 0, 0, 31)")
    acquire_lease(db, "5 s", is_server=True)
    standby = cluster_factory.create_standby(registry, clock=0, streaming=False)
    lost_leases = [acquire_lease(db, "5 s", is_server=True) for _ in range(3)]
    for seconds in range(2, 31, 2):
        registry.set_clock(seconds)
        lost_leases = [lease._replace(ends=db.fetch_value(RENEW, lease.token, "1 hour")) for lease in lost_leases]
    standby.set_clock(30)
    standby.promote()
    db = standby.connect()
    db.run("SELECT pgsnowflake.snowflake_recover()")
    quarantine_ends = dict(db.fetch_rows("SELECT machine, ends FROM pgsnowflake.snowflake_leases WHERE held_back"))
    for lease in lost_leases:
        assert lease.ends < quarantine_ends[lease.machine] < lease.ends + timedelta(minutes=1)


def test_registry_that_is_set_up_again_with_other_nodes_repeats_no_id(cluster_factory, id_checker):
    registry = create_registry(cluster_factory)
    servers = [cluster_factory.create_server(build_lease_settings(registry)) for _ in range(2)]
    assert id_checker.generate_ids(servers[0].connect()) == (1, 0)
    registry.psql("DROP DATABASE postgres; CREATE DATABASE postgres", "template1")
    registry.psql("""CREATE EXTENSION pg_snowflake; GRANT EXECUTE ON PROCEDURE snowflake_lease TO holder;
                     SELECT snowflake_add_nodes('servers', 2, 0, 31)""")
    assert id_checker.generate_ids(servers[1].connect())[0] == 2
    db = servers[0].connect()
    wait_until(lambda: id_checker.generate_ids(db)[0] == 2)
