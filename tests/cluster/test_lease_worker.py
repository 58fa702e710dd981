"""The lease worker: its process, its connection to the registry, and what it reports."""

import contextlib
import os
import signal
import socket
import subprocess

import psycopg
import pytest

from harness import wait_until
from harness.cluster import SERVER_USER_OPTIONS, VERSION, chown_to_server_user
from harness.leases import (
    LEASE_STATUS,
    LEASE_WORKER_PIDS,
    NEXT,
    build_conninfo,
    build_lease_settings,
    create_registry,
    reload_settings,
    suspend_server,
    wait_for_recovery,
)
from harness.manual import read_example

PRELOAD = {"shared_preload_libraries": "pg_snowflake"}
HOLDER_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pg_snowflake lease keeper'"


def wait_for_renewals(db, count):
    for _ in range(count):
        lease_end = db.fetch_row(LEASE_STATUS)[1]
        wait_until(lambda lease_end=lease_end: db.run(NEXT) and db.fetch_row(LEASE_STATUS)[1] > lease_end)


@pytest.fixture
def unresponsive(cluster_factory):
    """A cluster whose socket accepts connections and never responds."""
    cluster = cluster_factory.create_empty()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(cluster.base_directory / ".s.PGSQL.5432"))
        (cluster.base_directory / ".s.PGSQL.5432").chmod(0o777)
        listener.listen()
        yield cluster


def test_unresponsive_host_is_skipped_and_the_wait_can_be_cancelled(cluster_factory, id_checker, unresponsive):
    settings = build_lease_settings(unresponsive, unresponsive, create_registry(cluster_factory))
    db = cluster_factory.create_server(settings).connect()
    db.run("SET statement_timeout = 200")
    db.expect_error("57014", NEXT)
    db.run("RESET statement_timeout")
    assert wait_for_recovery(id_checker, db) == (1, 0)
    # The lease is long enough for the next renewal to time out on the unresponsive hosts too.
    wait_for_renewals(db, 1)
    assert id_checker.generate_ids(db) == (1, 0)


def test_unresponsive_hosts_delay_neither_drop_database_nor_shutdown(cluster_factory, unresponsive):
    # One attempt takes 90 s, which is longer than the timeouts below.
    server = cluster_factory.create_server(build_lease_settings(*[unresponsive] * 30) | PRELOAD)
    db = server.connect()
    wait_until(lambda: db.fetch_column(LEASE_WORKER_PIDS))
    db.run("CREATE DATABASE other")
    db.run("SET statement_timeout = '20 s'")
    db.run("DROP DATABASE other")
    server.stop()


@pytest.mark.parametrize("kill_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_killed_lease_worker_is_replaced_by_exactly_one(cluster_factory, id_checker, kill_signal):
    server = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory)))
    db = server.connect()
    id_checker.generate_ids(db)
    for _ in range(2):
        (worker_pid,), node = db.fetch_column(LEASE_WORKER_PIDS), id_checker.generate_ids(db)
        if kill_signal == signal.SIGKILL:
            server.kill_backend(worker_pid)
            db = server.connect()
        else:
            os.kill(worker_pid, kill_signal)
        wait_until(
            lambda db=db, old_pid=worker_pid: (
                id_checker.generate_ids(db) and db.fetch_column(LEASE_WORKER_PIDS) not in ([], [old_pid])
            )
        )
        wait_for_renewals(db, 1)
        assert (id_checker.generate_ids(db) == node) == (kill_signal != signal.SIGKILL)
        assert len(db.fetch_column(LEASE_WORKER_PIDS)) == 1


def test_preloaded_worker_is_restarted_and_acquires_no_lease_before_the_first_id(cluster_factory, id_checker):
    registry = create_registry(cluster_factory)
    server = cluster_factory.create_server(build_lease_settings(registry) | PRELOAD)
    db = server.connect()
    (first_pid,) = wait_until(lambda: db.fetch_column(LEASE_WORKER_PIDS))
    os.kill(first_pid, signal.SIGTERM)
    wait_until(lambda: db.fetch_column(LEASE_WORKER_PIDS) not in ([], [first_pid]))
    server.kill_backend(db.info.backend_pid)
    db = server.connect()
    assert len(wait_until(lambda: db.fetch_column(LEASE_WORKER_PIDS))) == 1
    assert db.fetch_row(LEASE_STATUS) == (None,) * 4 and id_checker.generate_ids(db) == (1, 0)


@pytest.mark.parametrize("limit", ["max_connections", "role"])
def test_clients_that_take_every_connection_before_the_first_id_do_not_stop_it(cluster_factory, id_checker, limit):
    server = create_registry(cluster_factory)
    server.psql(f"ALTER ROLE holder CONNECTION LIMIT {4 if limit == 'role' else -1}")
    server.configure(build_lease_settings(server, lease_time="1s") | PRELOAD | {"max_connections": 12})
    server.restart()
    db = server.connect(user="holder")
    wait_until(lambda: db.fetch_value(HOLDER_CONNECTIONS))
    # The worker briefly has a second connection during each attempt, which a client can then take.
    for _ in range(3):
        with contextlib.suppress(psycopg.OperationalError):
            while True:
                server.connect(user="holder")
        id_checker.generate_ids(db)
        wait_for_renewals(db, 3)
    assert "connection" in db.fetch_row(LEASE_STATUS)[3]


@pytest.mark.skipif(VERSION < 16, reason="reserved_connections")
def test_reserved_connections_admit_a_worker_that_starts_after_the_clients(cluster_factory, id_checker):
    server = create_registry(cluster_factory)
    server.psql("CREATE ROLE app LOGIN;" + read_example("reserved-connections").replace("leases", "holder"))
    server.configure(build_lease_settings(server) | {"max_connections": 12})
    server.restart()
    with contextlib.suppress(psycopg.OperationalError):
        while True:
            db = server.connect(user="app")
    assert id_checker.generate_ids(db) == (1, 0)


@pytest.mark.parametrize("preload", [{}, PRELOAD], ids=["loaded", "preloaded"])
def test_backends_lease_by_themselves_while_no_worker_slot_is_free(cluster_factory, pool, id_checker, preload):
    settings = build_lease_settings(create_registry(cluster_factory)) | {"max_worker_processes": 0}
    server = cluster_factory.create_server(settings | preload)
    sessions = [server.connect() for _ in range(4)]
    assert set(pool.map(lambda db: db.fetch_value("SELECT snowflake_machine(snowflake_next())"), sessions)) == {0}
    wait_for_renewals(sessions[0], 2)
    assert id_checker.generate_ids(sessions[1]) == (1, 0)


def test_backend_whose_attempt_is_cancelled_does_not_repeat_it_while_the_lease_lasts(cluster_factory):
    registry = create_registry(cluster_factory)
    server = cluster_factory.create_server(build_lease_settings(registry) | {"max_worker_processes": 0})
    db = server.connect()
    db.run(NEXT)
    # A renewal returns the node's end, which makes the lease long at once.
    registry.psql("UPDATE pgsnowflake.snowflake_nodes SET ends = ends + '1 min' WHERE machine = 0")
    wait_until(lambda: db.run(NEXT) and db.fetch_row(LEASE_STATUS)[2].seconds > 30)
    db.run("SET statement_timeout = 500")
    with suspend_server(registry):
        with pytest.raises(psycopg.errors.QueryCanceled):
            wait_until(lambda: not db.run(NEXT))
        for _ in range(8):
            db.run(f"{NEXT}, pg_sleep(0.1)")


def test_idle_connection_delays_neither_a_command_on_the_registry_nor_its_smart_shutdown(cluster_factory):
    server = create_registry(cluster_factory)
    server.configure(build_lease_settings(server) | PRELOAD)
    server.restart()
    with server.connect("template1") as db:
        wait_until(lambda: db.fetch_value(HOLDER_CONNECTIONS))
        db.run("CREATE DATABASE spare TEMPLATE postgres")
        db.run("SELECT pg_reload_conf()")
        wait_until(lambda: db.fetch_value(HOLDER_CONNECTIONS))
    server.stop(signal.SIGTERM)


@pytest.mark.parametrize(
    ("setting", "value", "expected_text"),
    [
        ("registry", "{} dbname=mistyped", '"mistyped" does not exist'),
        ("pool", "mistyped", 'no pool named "mistyped"'),
        ("pool", "full", "no free node"),
    ],
)
def test_bad_reload_keeps_the_lease_and_alerts(cluster_factory, id_checker, setting, value, expected_text):
    registry = create_registry(cluster_factory)
    registry.psql("SELECT snowflake_add_nodes('full', 2, 0, 0); CALL snowflake_lease('full', 'another')")
    server = cluster_factory.create_server(build_lease_settings(registry))
    db = server.connect()
    node = id_checker.generate_ids(db)
    reload_settings(server, {f"pg_snowflake.{setting}": value.format(build_conninfo(registry))})
    assert expected_text in wait_until(lambda: db.fetch_row(LEASE_STATUS)[3])
    assert id_checker.generate_ids(db) == node and db.fetch_value("SELECT can_draw FROM snowflake_health()")


def test_lease_is_discarded_if_a_new_registry_does_not_know_it(cluster_factory, id_checker):
    first, second = create_registry(cluster_factory), create_registry(cluster_factory, node_count=1)
    second.psql("CALL snowflake_lease('servers', 'another')")
    server = cluster_factory.create_server(build_lease_settings(first))
    db = server.connect()
    id_checker.generate_ids(db)
    reload_settings(server, build_lease_settings(second))
    wait_until(lambda: db.fetch_row(LEASE_STATUS)[3])
    assert db.fetch_row(LEASE_STATUS) == (None, None, None, "the pool has no free node")


def test_standby_reports_each_problem_with_its_passfile_or_role_before_a_failover(cluster_factory):
    registry = create_registry(cluster_factory)
    registry.psql("ALTER ROLE holder PASSWORD 'secret'; REVOKE EXECUTE ON PROCEDURE snowflake_lease FROM holder")
    (registry.data_directory / "pg_hba.conf").write_text("local all holder scram-sha-256\nlocal all all trust\n")
    registry.restart()
    standby = cluster_factory.create_standby(cluster_factory.create_server())
    secret, passfile = standby.base_directory / "secret", standby.base_directory / "ids.pass"
    db = standby.connect()

    def expect_problem(path, expected_text):
        conninfo = f"{build_conninfo(registry)} passfile={path}"
        reload_settings(standby, build_lease_settings(registry) | {"pg_snowflake.registry": conninfo})
        wait_until(lambda: expected_text in (db.fetch_value("SELECT problem FROM snowflake_health()") or "none"))
        assert bool(db.fetch_rows(read_example("alert"))) == (expected_text != "none")

    expect_problem(secret, "cannot be read: No such file")
    secret.write_text("*:*:*:other:secret\n")
    chown_to_server_user(secret)
    secret.chmod(0o600)
    expect_problem(secret, "has no matching line")
    secret.write_text("*:*:*:holder:secret\n")
    secret.chmod(0o440)
    expect_problem(secret, "its mode 0440")
    subprocess.run(["install", "-m", "600", secret, passfile], check=True, **SERVER_USER_OPTIONS)
    expect_problem(passfile, "permission denied for procedure snowflake_lease")
    registry.psql("GRANT EXECUTE ON PROCEDURE snowflake_lease TO holder")
    expect_problem(passfile, "none")
    assert registry.psql("SELECT count(holder) FROM pgsnowflake.snowflake_leases") == "0\n"


def test_standby_reports_a_host_that_only_a_failover_would_use(cluster_factory):
    registry = create_registry(cluster_factory)
    standby = cluster_factory.create_standby(registry)
    db = standby.connect()
    reload_settings(standby, build_lease_settings(registry, cluster_factory.create_empty()))
    assert "could not be used after a failover" in db.fetch_row(LEASE_STATUS)[3]
    reload_settings(standby, build_lease_settings(registry, standby))
    wait_until(lambda: db.fetch_rows(read_example("alert")) == [])


def test_alerts_fire_before_the_pool_is_empty(cluster_factory, id_checker):
    registry = create_registry(cluster_factory, node_count=8)
    registry.psql("CALL snowflake_lease('servers', 'another');" * 5)
    db, registry_db = cluster_factory.create_server(build_lease_settings(registry)).connect(), registry.connect()
    id_checker.generate_ids(db)
    wait_for_renewals(db, 1)
    assert db.fetch_rows(read_example("alert")) == [] == registry_db.fetch_rows(read_example("pool-alert"))
    registry.psql("CALL snowflake_lease('servers', 'db2:5432, postmaster 1', '5 s')")
    assert wait_until(lambda: db.fetch_row(LEASE_STATUS)[3]) == "only 1 of the pool's 8 nodes are free"
    assert len(db.fetch_rows(read_example("alert"))) == 1 and db.fetch_value("SELECT can_draw FROM snowflake_health()")
    assert registry_db.fetch_rows(read_example("pool-alert")) == [("servers", 1, 8)]
