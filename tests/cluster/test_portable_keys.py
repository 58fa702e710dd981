"""The keys of the portable script reach dumps and standbys, and no subscriber or change feed."""

import pytest

from harness import VERSION, wait_until
from harness.manual import read_example
from harness.portable import create_hosted_server, create_portable_database

LIST_KEYS = "SELECT * FROM snowflake_list_keys() ORDER BY name"
LIST_NAMES = "SELECT name FROM snowflake_list_keys() ORDER BY name"
KEY_STORE = 7669


@pytest.fixture
def server(hosted_server):
    return hosted_server


@pytest.fixture
def db(portable_db):
    return portable_db


def test_keys_reach_a_standby_but_no_change_feed(cluster_factory, portable_script):
    primary = create_hosted_server(cluster_factory, {"wal_level": "logical"})
    db = create_portable_database(primary, "app", portable_script)
    db.run("CREATE PUBLICATION everything FOR ALL TABLES")
    for plugin in ("pgoutput", "test_decoding"):
        db.run("SELECT pg_create_logical_replication_slot(%s, %s)", plugin, plugin)
    db.run("SELECT snowflake_create_key('ord'), snowflake_create_key('dropped'), snowflake_drop_key('dropped')")
    db.run("INSERT INTO pgsnowflake.snowflake_keys VALUES ('restored', '')")
    db.run("SELECT snowflake_incr('n')")
    messages = db.fetch_column("""SELECT data FROM pg_logical_slot_get_binary_changes(
        'pgoutput', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')""")
    assert [message[:1] for message in messages if message[:1] in b"IUDT"] == [b"I"], "only the counter has changed"
    changes = db.fetch_column("""SELECT split_part(data, ':', 1) FROM pg_logical_slot_get_changes(
        'test_decoding', NULL, NULL) WHERE data ~ '^table'""")
    assert changes == ["table pgsnowflake.snowflake_counters"]
    # A new subscription starts by reading this table.
    assert db.fetch_rows("TABLE pgsnowflake.snowflake_keys") == []

    last_id = db.fetch_value("SELECT snowflake_next()")
    standby = cluster_factory.create_standby(primary, clock=-3600)
    replica = standby.connect("app")
    assert replica.fetch_rows(LIST_KEYS) == db.fetch_rows(LIST_KEYS) != []
    query = "SELECT snowflake_encode_public_id(1, 'ord')"
    assert replica.fetch_value(query) == db.fetch_value(query)
    for call in ["snowflake_create_key('other')", "snowflake_drop_key('ord')", "snowflake_next()"]:
        replica.expect_error("25006", f"SELECT {call}")
    assert db.fetch_rows(LIST_KEYS)[0][1].hex().encode().hex() in standby.run_program("pg_dump", "app")
    standby.promote()
    assert replica.fetch_value("SELECT snowflake_next()") > last_id


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_concurrent_creation_waits_and_loses_no_key(db, connect, pool, outcome):
    other, observer = connect(options="-c lock_timeout=30s"), connect(options="-c lock_timeout=1s")
    # The first round also creates the large object.
    for name in ["first", "second"]:
        db.run(f"BEGIN; SELECT snowflake_create_key('{name}', '0123456789abcdef')")
        waiter = pool.submit(other.run, f"SELECT snowflake_create_key('{name}', if_not_exists => true)")
        wait_until(lambda: observer.fetch_value("SELECT pg_blocking_pids(%s) <> '{}'", other.info.backend_pid), 10)
        assert name not in observer.fetch_column(LIST_NAMES)
        db.run(outcome)
        waiter.result()
    secrets = [(name, secret == b"0123456789abcdef") for name, secret in db.fetch_rows(LIST_KEYS)]
    assert secrets == [("first", outcome == "COMMIT"), ("second", outcome == "COMMIT")]


def test_change_under_an_old_snapshot_fails_and_overwrites_no_key(db, connect):
    other = connect()
    for change in ["snowflake_create_key('a')", "snowflake_create_key('b')", "snowflake_drop_key('a')"]:
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        other.run(f"SELECT {change}")
        db.expect_error("40001", "SELECT snowflake_create_key('c')")
        db.run("ROLLBACK")
    db.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT snowflake_create_key('c'), snowflake_create_key('d'); COMMIT")
    assert db.fetch_column(LIST_NAMES) == ["b", "c", "d"]


def test_dropping_a_key_erases_its_secret_and_changes_no_other(db):
    # The keys fill several pages of the large object, and some names are prefixes or suffixes of others.
    names = ["", "é:\n", *map(str, range(150))]
    db.run("SELECT snowflake_create_key(name, decode(md5(name), 'hex')) FROM unnest(%s::text[]) AS name", names)
    db.run("SELECT snowflake_drop_key(name) FROM snowflake_list_keys() WHERE name ~ '[13579]$'")
    assert db.fetch_column(LIST_NAMES) == sorted(names[:2] + names[2::2])
    is_intact = "secret = decode(md5(name), 'hex') AND secret = pgsnowflake.get_secret(name)"
    assert db.fetch_value(f"SELECT bool_and({is_intact}) FROM snowflake_list_keys()")
    assert db.fetch_value("SELECT md5('1')").encode() not in db.fetch_value(f"SELECT lo_get({KEY_STORE})")


def test_parallel_worker_reads_a_key(db):
    db.run("SELECT snowflake_create_key('k'); CREATE TABLE t AS SELECT 1::bigint AS id")
    query = "SELECT snowflake_encrypt(id, 'k') FROM t"
    expected = db.fetch_value(query)
    db.run(f"SET {'debug_parallel_query' if VERSION > 15 else 'force_parallel_mode'} = on")
    assert "Gather" in db.fetch_column(f"EXPLAIN {query}")[0] and db.fetch_value(query) == expected


def test_conflicting_restore_reveals_no_secret(server, db):
    db.run("SELECT snowflake_create_key('k')")
    secret = b"0123456789abcdef".hex()
    script = f"SET session_replication_role = replica; COPY pgsnowflake.snowflake_keys FROM STDIN;\nk\t\\\\x{secret}\n"
    with pytest.raises(RuntimeError, match='key "k" already exists with a different secret') as error:
        server.psql(script, db.info.dbname)
    assert secret not in str(error.value) + server.read_log()


def test_large_object_of_another_role_is_rejected(db, connect):
    connect("bob").run(f"SELECT lo_create({KEY_STORE}); GRANT ALL ON LARGE OBJECT {KEY_STORE} TO PUBLIC")
    db.expect_error("55000", "SELECT snowflake_create_key('k')")


def test_only_backup_roles_read_the_keys_and_maintenance_keeps_them(server, db, connect):
    name = db.info.dbname
    if VERSION >= 18:
        db.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON LARGE OBJECTS TO bob, PUBLIC")
    db.run("REFRESH MATERIALIZED VIEW pgsnowflake.key_store_reference WITH NO DATA; SELECT snowflake_create_key('k')")
    expected = db.fetch_rows(LIST_KEYS)
    connect("bob").expect_error("42501", f"SELECT lo_get({KEY_STORE})")
    server.run_program("vacuumlo", name)
    db.expect_error("0A000", "TRUNCATE pgsnowflake.snowflake_keys")
    assert db.fetch_rows(LIST_KEYS) == expected

    server.psql("CREATE ROLE backup LOGIN; CREATE ROLE reader LOGIN IN ROLE pg_read_all_data")
    db.run(read_example("backup-role") + read_example("portable-backup-role"))
    for role in ("backup", "reader"):
        assert expected[0][1].hex().encode().hex() in server.run_program("pg_dump", f"--username={role}", name)
