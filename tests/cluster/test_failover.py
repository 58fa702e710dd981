"""The high-water mark is WAL-logged, so it reaches every server that receives the rows through WAL."""

import time

import pytest

from harness import is_increasing, wait_until
from harness.cluster import chown_to_server_user

CREATE_TABLE = """CREATE SEQUENCE s;
           CREATE TABLE t (id snowflake_serial PRIMARY KEY, ticket bigint UNIQUE DEFAULT snowflake_ticket('s'))"""


def insert_and_check(db, row_count=5000):
    """Inserts `row_count` rows, and asserts that their IDs and tickets exceed all those already in the table."""
    max_values = db.fetch_row("SELECT coalesce(max(id), 0), coalesce(max(ticket), 0) FROM t")
    new_rows = db.fetch_rows("INSERT INTO t SELECT FROM generate_series(1, %s) RETURNING id, ticket", row_count)
    assert all(is_increasing(column) for column in zip(max_values, *new_rows, strict=True))


@pytest.mark.parametrize("idle_first", [False, True])
def test_ids_increase_after_promotion_of_a_standby_whose_clock_is_behind(cluster_factory, idle_first):
    primary = cluster_factory.create_server({"wal_consistency_checking": "generic"}, clock=0)
    primary.create_database("idle").generate_ids(1)
    db = primary.connect()
    db.run(CREATE_TABLE)
    standby = cluster_factory.create_standby(primary, clock=-5)
    # nextval logs 32 numbers ahead, so the standby's page now differs from the primary's in its second byte.
    db.run("SELECT setval('s', 250), nextval('s')")
    primary.set_clock(60)  # Advances the high-water mark past the standby's copy of the mark file.
    insert_and_check(db, 50_000)
    standby.wait_for_replay(primary)

    standby_session = standby.connect()
    for call in ["snowflake_next()", "snowflake_batch(1)", "snowflake_ticket('s')"] * 2:
        standby_session.expect_error("25006", f"SELECT {call}")
    counts = "SELECT count(snowflake_time(id)), (SELECT count(*) FROM pgsnowflake.snowflake_status) FROM t"
    assert standby_session.fetch_row(counts) == (50_000, 0)

    primary.kill()
    standby.promote()
    if idle_first:
        # This database gets a greater high-water mark than the other has, and then the clock jumps back.
        standby.set_clock(120)
        standby.connect("idle").generate_ids(1, "snowflake_next(9, 9)")
        standby.set_clock(-5)
    insert_and_check(standby_session)


def test_ids_increase_after_point_in_time_recovery(cluster_factory):
    archive = cluster_factory.base_directory / "archive"
    archive.mkdir()
    chown_to_server_user(archive)
    primary = cluster_factory.create_server({"archive_mode": "on", "archive_command": f"cp %p {archive}/%f"}, clock=0)
    db = primary.connect()
    db.run(CREATE_TABLE)
    recovered = cluster_factory.create_backup(primary, clock=-3600)
    insert_and_check(db)
    db.run("SELECT pg_create_restore_point('target')")
    insert_and_check(db)
    last_wal_file = db.fetch_value("SELECT pg_walfile_name(pg_switch_wal())")
    wait_until(lambda: db.fetch_value("SELECT last_archived_wal >= %s FROM pg_stat_archiver", last_wal_file))
    primary.stop()

    target = {"recovery_target_name": "target", "recovery_target_action": "promote"}
    recovered.configure(target | {"restore_command": f"cp {archive}/%f %p", "archive_mode": "off"})
    (recovered.data_directory / "recovery.signal").touch()
    recovered.start()
    db = recovered.connect()
    wait_until(lambda: not db.fetch_value("SELECT pg_is_in_recovery()"))
    assert db.fetch_value("SELECT count(*) FROM t") == 5000
    insert_and_check(db)


def test_ids_increase_after_pg_rewind_and_failback(cluster_factory):
    old = cluster_factory.create_server(clock=0)
    old.connect().run(CREATE_TABLE)
    new = cluster_factory.create_standby(old, clock=-5)
    insert_and_check(old.connect())
    new.wait_for_replay(old)
    new.promote()
    insert_and_check(old.connect())  # These rows are lost.
    old.stop()

    insert_and_check(new.connect())
    new.configure({"pg_snowflake.machine": 2})
    new.psql("CHECKPOINT")
    source = f"host={new.base_directory} user=postgres"
    options = "--target-pgdata", old.data_directory, "--source-server", source
    old.run_program("pg_rewind", *options, "--write-recovery-conf", "--no-sync")
    # As the manual warns, pg_rewind has copied the source's pg_snowflake.machine.
    assert old.run_program("postgres", "-D", old.data_directory, "-C", "pg_snowflake.machine") == "2\n"
    old.configure({"pg_snowflake.machine": 1})
    old.set_clock(-3600)
    old.start()
    new.set_clock(60)
    insert_and_check(new.connect())
    old.wait_for_replay(new)
    new.kill()
    old.promote()
    assert old.connect().fetch_value("SELECT count(*) FROM t") == 15_000
    insert_and_check(old.connect())


def test_ids_increase_after_failover_when_the_extension_was_recreated(cluster_factory):
    primary = cluster_factory.create_server()
    standby = cluster_factory.create_standby(primary, clock=-3600)
    db = primary.connect()
    before = db.generate_ids(1000)
    db.run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake")
    standby.wait_for_replay(primary)
    standby.promote()
    assert is_increasing(before, standby.connect().generate_ids(1))


def test_ticket_range_commit_waits_for_the_synchronous_standby(cluster_factory, pool):
    primary = cluster_factory.create_server()
    db, monitor = primary.connect(), primary.connect()
    db.run("CREATE SEQUENCE s")
    db.generate_ids(1000, "snowflake_ticket('s')")
    standby = cluster_factory.create_standby(primary)
    standby.stop()
    primary.psql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()")
    wait_until(lambda: monitor.fetch_value("SHOW synchronous_standby_names"))
    time.sleep(0.5)  # The checkpointer, which publishes the setting, reloads asynchronously.

    db.generate_ids(10)  # Generating an ID does not wait for the standby.
    ticket_range = pool.submit(db.fetch_row, "SELECT first, last FROM snowflake_ticket_range('s', 5)")
    wait_until(lambda: monitor.fetch_value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
    standby.start()
    ticket_range = ticket_range.result()
    primary.kill()
    standby.promote()
    assert is_increasing(ticket_range, standby.connect().generate_ids(1, "snowflake_ticket('s')"))
