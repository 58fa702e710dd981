"""Dump and restore, pg_upgrade, template databases, and dropping and recreating the extension."""

import os
import threading
from pathlib import Path

import pytest

from harness import VERSION, are_distinct, is_increasing
from harness.cluster import DEFAULT_SETTINGS
from harness.manual import read_example

CREATE_TABLE = "CREATE TABLE t (id snowflake_serial PRIMARY KEY); INSERT INTO t SELECT FROM generate_series(1, 5000)"


def fetch_stored_ids(db):
    return db.fetch_ids("ARRAY(SELECT id FROM t ORDER BY id)")


@pytest.mark.parametrize("dump_format", ["plain", "custom"])
def test_ids_increase_after_restore_into_a_busy_server_with_a_slow_clock(cluster_factory, pool, dump_format):
    source, target = cluster_factory.create_server(), cluster_factory.create_server(clock=-600)
    source.psql(CREATE_TABLE)
    dump = source.base_directory / "dump"
    source.run_program("pg_dump", f"--format={dump_format}", "--file", dump)

    # An open transaction uses the target database during the restore.
    db = target.create_database("restored")
    db.run("BEGIN")
    before = db.generate_ids(10)
    stop_event = threading.Event()

    def run_client(session):
        batches = [session.generate_ids(100)]
        while not stop_event.is_set():
            batches.append(session.generate_ids(100))
        return batches

    client = pool.submit(run_client, target.connect())
    try:
        if dump_format == "plain":
            target.psql(dump.read_text(), "restored")
        else:
            target.run_program("pg_restore", "--dbname=restored", "--single-transaction", dump)
        db.run("SAVEPOINT restored")
        db.expect_error("55000", "SELECT snowflake_next()")
        db.run("ROLLBACK TO restored; SET pg_snowflake.accept_future_mark = on")
        after = db.generate_ids(5000)
    finally:
        stop_event.set()
    assert is_increasing(before, fetch_stored_ids(db), after)
    assert is_increasing(*client.result()) and are_distinct(after, *client.result())


def test_pg_upgrade_preserves_id_order_and_extension_data(cluster_factory):
    old = cluster_factory.create_server(bin_directory=Path(os.environ["OLD_BINDIR"]))
    old.psql(CREATE_TABLE + "; CREATE SEQUENCE s; SELECT snowflake_create_key('k'), snowflake_incr('n')")
    old.psql("CREATE TABLE layouts AS SELECT '{\"tick_ms\": 7}'::snowflake_layout AS layout")
    partition = "SELECT snowflake_partition('days', '2026-01-01 12:00Z', '2026-01-0{} 12:00Z', '1 day'{})"
    old.psql("CREATE TABLE days (id snowflake_serial) PARTITION BY RANGE (id)")
    old.psql(partition.format(2, ", time_zone => 'Asia/Tokyo'"))
    state_query = "SELECT snowflake_encrypt(1, 'k'), snowflake_once('a', 'b'), layout::text FROM layouts"
    before, tickets = old.connect().fetch_row(state_query), old.connect().generate_ids(1000, "snowflake_ticket('s')")
    old.stop()

    new = cluster_factory.create_empty(clock=-3)
    new.initdb()
    new.run_pg_upgrade(old)
    new.configure(DEFAULT_SETTINGS)
    new.start()
    db = new.connect()
    assert not new.mark_file.exists()
    assert is_increasing(fetch_stored_ids(db), db.generate_ids(5000))
    assert is_increasing(tickets, db.generate_ids(1000, "snowflake_ticket('s')"))
    assert db.fetch_row(state_query) == before and db.fetch_value("SELECT snowflake_incr('n')") == 2
    db.run(partition.format(3, ""))
    bound = db.fetch_value("SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE relname = 'days_p2026_01_03'")
    assert str(db.fetch_value("SELECT snowflake_min('2026-01-04 00:00 Asia/Tokyo')")) in bound


@pytest.mark.skipif(VERSION < 18, reason="--swap was added in PostgreSQL 18")
def test_ids_increase_after_pg_upgrade_swap_moves_the_mark_page_unchanged(cluster_factory):
    old = cluster_factory.create_server(bin_directory=Path(os.environ["OLD_BINDIR"]))
    old.psql(CREATE_TABLE)
    old.stop()
    new = cluster_factory.create_empty()
    new.initdb()
    new.run_pg_upgrade(old, "--swap")
    new.configure(DEFAULT_SETTINGS)
    new.start()
    db = new.connect()
    # Within one major version, the result is indistinguishable from a clone.
    if old.bin_directory == new.bin_directory:
        db.expect_error("55000", "SELECT snowflake_next()")
        db.run("SELECT snowflake_confirm_node()")
    assert is_increasing(fetch_stored_ids(db), db.generate_ids(5000))


def test_ids_increase_in_a_database_created_from_a_template(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    with server.create_database("template") as template:
        template.run(CREATE_TABLE)
    server.psql("CREATE DATABASE copy TEMPLATE template")
    server.set_clock(-3600)
    copy = server.connect("copy")
    assert is_increasing(fetch_stored_ids(copy), copy.generate_ids(100), server.connect("template").generate_ids(100))

    # A copy that has never generated an ID also has the template's high-water mark.
    server.stop()
    server.mark_file.unlink()
    server.start()
    server.psql("CREATE DATABASE second TEMPLATE template")
    second = server.connect("second")
    assert is_increasing(fetch_stored_ids(second), second.generate_ids(100))


def test_ids_increase_after_another_connection_recreates_the_extension(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    admin, db = server.connect(), server.connect()
    batches = [db.generate_ids(100)]
    server.set_clock(-3600)
    admin.run("DROP EXTENSION pg_snowflake; CREATE SCHEMA ids; CREATE EXTENSION pg_snowflake SCHEMA ids")
    batches.append(db.generate_ids(100, "ids.snowflake_next()"))
    server.set_clock(60)
    batches.append(db.generate_ids(100, "ids.snowflake_next()"))
    assert is_increasing(*batches)
    assert db.fetch_value(
        "SELECT to_timestamp(last_value / 1000.0) > ids.snowflake_time(%s) FROM pgsnowflake.snowflake_mark",
        batches[-1][-1].item(),
    )


def test_ids_increase_after_a_rolled_back_create_extension(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    db.run("DROP EXTENSION pg_snowflake; COMMIT; BEGIN; CREATE EXTENSION pg_snowflake")
    batches = [db.generate_ids(100)]
    db.run("ROLLBACK")
    server.set_clock(-3600)
    db.run("CREATE EXTENSION pg_snowflake")
    batches.append(db.generate_ids(100))
    server.kill()
    server.mark_file.unlink()
    server.start()
    assert is_increasing(*batches, server.connect().generate_ids(100))


@pytest.mark.parametrize("use_documented_grant", [True, False], ids=["the manual's grant", "pg_read_all_data"])
def test_backup_role_can_dump_only_with_a_grant(cluster_factory, use_documented_grant):
    server = cluster_factory.create_server()
    server.psql("CREATE ROLE backup LOGIN; SELECT snowflake_create_key('secret name')")
    with pytest.raises(RuntimeError, match="permission denied for table snowflake_"):
        server.run_program("pg_dump", "--username=backup", "postgres")
    server.psql(read_example("backup-role") if use_documented_grant else "GRANT pg_read_all_data TO backup")
    dump = server.run_program("pg_dump", "--username=backup", "postgres")
    assert "secret name" in dump and "setval('pgsnowflake.snowflake_mark'" in dump


def test_publication_for_all_tables_includes_the_extension_tables(db, connect):
    connect("postgres").run("CREATE PUBLICATION everything FOR ALL TABLES")
    tables = db.fetch_column("SELECT tablename FROM pg_publication_tables ORDER BY 1")
    assert tables == [f"snowflake_{name}" for name in ["counters", "keys", "nodes", "once_entries", "sentinel"]]


def test_dump_of_selected_schemas_includes_extension_data_only_with_the_extension_option(server, db):
    db.run("SELECT snowflake_create_key('secret name')")
    dump = "pg_dump", db.info.dbname, "--schema=public"
    assert "secret name" not in server.run_program(*dump, "--schema=pgsnowflake")
    assert "secret name" in server.run_program(*dump, "--extension=pg_snowflake")
