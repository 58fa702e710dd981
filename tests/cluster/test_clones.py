"""A clone that runs concurrently with its source, and a library that is replaced while the server runs."""

import pytest

from harness import VERSION, is_increasing, wait_until
from harness.releases import read_sql_file

NEXT = "SELECT snowflake_next()"
CONFIRM = "SELECT snowflake_confirm_node()"


@pytest.mark.skipif(VERSION < 17, reason="pg_createsubscriber was added in PostgreSQL 17")
@pytest.mark.parametrize("source_state", ["in use", "just restored", "no file"])
def test_subscriber_clone_rejects_generation_until_its_node_is_confirmed(cluster_factory, source_state):
    source = cluster_factory.create_server({"wal_level": "logical"})
    source.create_database("other")
    for database in ("postgres", "other"):
        if source_state == "in use":
            source.connect(database).generate_ids(1)
        elif source_state == "just restored":
            source.psql("SELECT setval('pgsnowflake.snowflake_mark', 1)", database)
    clone = cluster_factory.create_backup(source, "--write-recovery-conf")
    if source_state == "no file":  # As on a standby that was created before its primary had the extension.
        clone.mark_file.unlink()
    publisher = f"--publisher-server=host={source.base_directory} user=postgres"
    options = "-D", clone.data_directory, "-d", "postgres", "-s", clone.base_directory, "-U", "postgres"
    clone.run_program("pg_createsubscriber", *options, publisher)
    clone.start()

    for database in ("postgres", "other"):
        assert "snowflake_confirm_node" in clone.connect(database).expect_error("55000", NEXT).message_hint
    clone.configure({"pg_snowflake.machine": 2})
    clone.psql(CONFIRM)
    clone.restart()
    query = "SELECT snowflake_machine(snowflake_next())"
    machines = [server.connect(name).fetch_value(query) for server in (source, clone) for name in ("postgres", "other")]
    assert machines == [1, 1, 2, 2]


def test_mark_file_of_another_system_is_rejected_until_a_superuser_confirms(cluster_factory):
    source, clone = cluster_factory.create_server(), cluster_factory.create_server(clock=-3600)
    source_ids = source.connect().generate_ids(1000)
    clone.psql("CREATE ROLE alice LOGIN; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO alice")
    clone.mark_file.write_bytes(source.mark_file.read_bytes())
    clone.mark_file.chmod(0o644)
    owner = clone.create_database("shop", owner="alice")
    for call in ["next()", "next(3, 4, 'twitter')", "batch(1)", "once('a', 'b')"]:
        assert "copy of another" in owner.expect_error("55000", f"SELECT snowflake_{call}").message_primary
    assert owner.fetch_row("SELECT can_draw, error_code FROM snowflake_health()") == (False, "55000")
    owner.expect_error("42501", CONFIRM)

    standby = cluster_factory.create_standby(clone, clock=-3600)
    clone.psql(CONFIRM)
    assert not standby.connect().fetch_value("SELECT can_draw FROM snowflake_health()")
    standby.psql(CONFIRM)
    assert standby.connect().fetch_value("SELECT can_draw FROM snowflake_health()")

    clone_ids = owner.generate_ids(1000)
    clone.restart()
    assert is_increasing(source_ids, clone_ids, clone.connect().generate_ids(1))


def test_library_with_incompatible_shared_memory_requires_a_restart(cluster_factory):
    server = cluster_factory.create_server(clock=0, release="0.1.0")
    old_session = server.connect()
    before = old_session.generate_ids(1000)
    assert server.mark_file.read_text().startswith("pg_snowflake 1 ")
    server.use_library(None)
    old_session.run("SELECT pg_reload_conf()")
    wait_until(lambda: old_session.fetch_value("SHOW dynamic_library_path") == "$libdir")

    new_session = server.connect()
    for call in [NEXT, NEXT, "SELECT snowflake_uuid7()", "ALTER EXTENSION pg_snowflake UPDATE"]:
        assert new_session.expect_error("55000", call).message_hint == "Restart the server."
    # Simulates a database of this version that has loaded a later library.
    new_session.run(read_sql_file("generator/health.sql"))
    new_session.run("BEGIN")
    for session in (new_session, new_session, server.connect()):
        assert "restart" in session.fetch_value("SELECT problem FROM snowflake_health()")
    new_session.run("COMMIT")
    middle = old_session.generate_ids(1000)

    # Only the mark file of 0.1.0 sets a lower bound for a database that has never generated an ID.
    server.set_clock(-3600)
    server.restart()
    assert is_increasing(before, middle, server.create_database("other").generate_ids(1000))
    assert server.mark_file.read_text().startswith("pg_snowflake 3 ")


def test_old_library_cannot_generate_ids_while_the_new_one_is_in_use(cluster_factory):
    server = cluster_factory.create_server()
    server.psql("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '0.1.0'")
    new_session = server.connect()
    new_session.generate_ids(1)
    server.use_library("0.1.0")
    new_session.run("SELECT pg_reload_conf()")
    wait_until(lambda: new_session.fetch_value("SHOW dynamic_library_path") != "$libdir")
    server.connect().expect_error("XX000" if VERSION >= 17 else "55000", NEXT)
