"""A high-water mark that is corrupt, in the future or altered by DDL."""

import pytest

from harness import are_distinct, is_increasing, wait_until

NEXT = "SELECT snowflake_next()"


@pytest.mark.parametrize(
    "corrupt_text",
    [
        lambda text: "",
        lambda text: text[:20],
        lambda text: text.replace(" 3 1", " 3 0"),
        lambda text: text.replace(" 3 ", " 4 "),
    ],
    ids=["empty", "truncated", "corrupt", "newer format"],
)
def test_corrupt_mark_file_raises_an_error_until_it_is_removed(cluster_factory, corrupt_text):
    server = cluster_factory.create_server(clock=0)
    before = server.connect().generate_ids(100)
    server.stop()
    server.mark_file.write_text(corrupt_text(server.mark_file.read_text()))
    server.set_clock(-3600)
    server.start()
    db = server.connect()
    for _ in range(2):
        assert "remove the file" in db.expect_error("XX001", NEXT).message_hint
    server.mark_file.unlink()
    assert is_increasing(before, db.generate_ids(100))


def test_clean_restart_without_the_mark_file_stays_above_a_burst_in_another_database(cluster_factory):
    server = cluster_factory.create_server()
    server.create_database("other")
    server.psql("CHECKPOINT")
    burst = server.connect().fetch_ids("snowflake_batch(192000, 'js53')")
    server.stop()
    server.mark_file.unlink()
    server.start()
    assert is_increasing(burst, server.connect("other").generate_ids(1, "snowflake_next('js53')"))


def test_unreadable_or_unwritable_mark_file_raises_an_error(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    db = server.connect()
    before = db.generate_ids(100)
    temp_path = server.data_directory / "pg_snowflake.mark.tmp"
    temp_path.mkdir()
    server.mark_file.chmod(0o400)
    server.set_clock(60)
    for session in [db, server.connect(), db]:
        assert "could not write" in session.expect_error("58030", NEXT).message_primary
    temp_path.rmdir()
    middle = db.generate_ids(100)

    server.mark_file.chmod(0)
    server.set_clock(0)
    server.restart()
    db = server.connect()
    assert "could not read" in db.expect_error("58030", NEXT).message_primary
    server.mark_file.chmod(0o600)
    assert is_increasing(before, middle, db.generate_ids(100))


def test_high_water_mark_years_ahead_blocks_only_its_database_until_accepted(cluster_factory):
    server = cluster_factory.create_server()
    server.psql("CREATE ROLE alice LOGIN")
    owner = server.create_database("restored", owner="alice")
    owner.run("SELECT setval('pgsnowflake.snowflake_mark', 3000000000000)")
    hint = owner.expect_error("55000", NEXT).message_hint
    owner.expect_error("42501", "SET pg_snowflake.accept_future_mark = on")
    server.restart()
    assert server.connect().fetch_value("SELECT snowflake_time(snowflake_next()) < now() + '1 min'")

    server.psql(hint.partition("after: ")[2] + NEXT, "restored")
    assert server.connect("restored", "alice").fetch_value("SELECT snowflake_time(snowflake_next()) > '2065-01-01'")
    assert server.read_log().count("behind the IDs") == 1


def test_out_of_range_high_water_mark_changes_no_state_even_if_accepted(cluster_factory):
    server = cluster_factory.create_server({"pg_snowflake.accept_future_mark": "on"})
    db = server.connect()
    db.run("SELECT setval('pgsnowflake.snowflake_mark', 9223372036854775807)")
    db.expect_error("2200H", NEXT)
    db.run("SELECT setval('pgsnowflake.snowflake_mark', 0)")
    assert db.fetch_value("SELECT snowflake_time(snowflake_next()) < now() + '1 min'")


def test_ids_stay_unique_during_ddl_on_the_mark_sequence(cluster_factory, pool):
    server = cluster_factory.create_server()
    admin = server.connect()
    admin.run("CREATE SCHEMA elsewhere")

    def run_client(session):
        return [session.generate_ids(500) for _ in range(400)]

    clients = [pool.submit(run_client, server.connect()) for _ in range(3)]
    while not all(client.done() for client in clients):
        for statement in [
            "ALTER SEQUENCE pgsnowflake.snowflake_mark RESTART",
            "BEGIN; ALTER SEQUENCE pgsnowflake.snowflake_mark RESTART; SELECT snowflake_next(); ROLLBACK",
            "ALTER SEQUENCE pgsnowflake.snowflake_mark RENAME TO renamed",
            "ALTER SEQUENCE pgsnowflake.renamed SET SCHEMA elsewhere",
            "SELECT nextval('elsewhere.renamed'), setval('elsewhere.renamed', 5)",
            "ALTER SEQUENCE elsewhere.renamed SET SCHEMA pgsnowflake",
            "ALTER SEQUENCE pgsnowflake.renamed RENAME TO snowflake_mark",
        ]:
            admin.run(statement)
    assert all(is_increasing(*client.result()) for client in clients)
    assert are_distinct(*(batch for client in clients for batch in client.result()))
    last_id = admin.fetch_value(NEXT)
    assert admin.fetch_value(
        "SELECT to_timestamp(last_value / 1000.0) > snowflake_time(%s) FROM pgsnowflake.snowflake_mark", last_id
    )
    admin.expect_error("2BP01", "DROP SEQUENCE pgsnowflake.snowflake_mark")


def test_renewal_does_not_overwrite_a_concurrently_restored_high_water_mark(cluster_factory, pool):
    server = cluster_factory.create_server()
    admin, pipe = server.connect(), server.block_mark_file_write()
    query = "SELECT extract(epoch FROM snowflake_time(snowflake_next())) * 1000"
    id_time_ms = pool.submit(server.connect().fetch_value, query)
    wait_until(lambda: admin.fetch_value("SELECT count(*) FROM pg_locks WHERE locktype = 'userlock'"))
    restored_ms = admin.fetch_value(
        "SELECT setval('pgsnowflake.snowflake_mark', (extract(epoch FROM now()) * 1000)::bigint + 3000)"
    )
    pipe.read_bytes()
    assert id_time_ms.result() >= restored_ms


def test_ddl_on_the_mark_sequence_does_not_block_another_database(cluster_factory, pool):
    server = cluster_factory.create_server()
    admin, other = server.connect(), server.create_database("other")
    admin.run("BEGIN; ALTER SEQUENCE pgsnowflake.snowflake_mark RESTART")
    blocked = pool.submit(server.connect().generate_ids, 1)
    wait_until(lambda: other.fetch_value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
    batches = [other.generate_ids(1), admin.generate_ids(1)]
    admin.run("COMMIT")
    assert is_increasing(*batches, blocked.result())


def test_unlogged_mark_sequence_is_rejected(db, connect):
    db.run(NEXT)
    connect("postgres").run("ALTER SEQUENCE pgsnowflake.snowflake_mark SET UNLOGGED")
    assert "SET LOGGED" in db.expect_error("55000", NEXT).message_hint
