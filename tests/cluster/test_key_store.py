"""Keys reach dumps and standbys, and no publication. test_restore.py and test_update.py cover pg_upgrade."""

import pytest

from harness import wait_until
from harness.manual import read_example

CREATE_KEYS = "SELECT snowflake_create_key('ord'), snowflake_create_key(E'tab\\t''name')"
LIST_KEYS = "SELECT * FROM snowflake_list_keys() ORDER BY name"
INSTALL_0_2_0 = "DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '0.2.0'"
UPDATE = "ALTER EXTENSION pg_snowflake UPDATE"
REPLICA_ROLE = "SET session_replication_role = replica;"


def assert_table_is_empty(db):
    assert db.fetch_rows("TABLE pgsnowflake.snowflake_keys") == []


@pytest.mark.parametrize("is_old_dump", [False, True], ids=["current", "0.2.0"])
def test_every_kind_of_dump_restores_the_keys(server, db, connect, is_old_dump):
    name, admin = db.info.dbname, connect("postgres")
    db.run(f"{INSTALL_0_2_0 * is_old_dump}; {CREATE_KEYS}")
    expected = db.fetch_rows("TABLE pgsnowflake.snowflake_keys ORDER BY name" if is_old_dump else LIST_KEYS)
    assert len(expected) == 2
    scripts = [
        prefix + server.run_program("pg_dump", "--username=alice", name, *options.split())
        for prefix, options in [
            ("", "--table=pgsnowflake.snowflake_keys"),
            ("", "--data-only --column-inserts --on-conflict-do-nothing"),
            ("", "--data-only --disable-triggers"),
            (REPLICA_ROLE, "--data-only --disable-triggers"),
            (REPLICA_ROLE, ""),
        ]
    ]
    for options in ["--format=custom"], ["--format=directory", "--jobs=2"]:
        server.run_program("pg_dump", "--username=alice", "--no-sync", f"--file={name}{len(options)}", name, *options)

    def check_and_drop_keys():
        assert db.fetch_rows(LIST_KEYS) == expected
        assert_table_is_empty(db)
        db.run("SELECT snowflake_drop_key(name) FROM snowflake_list_keys()")

    for archive in f"{name}1", f"{name}2":
        db.run("DROP EXTENSION pg_snowflake")
        server.run_program("pg_restore", "--username=alice", "--jobs=2", f"--dbname={name}", archive)
        check_and_drop_keys()
    for script in scripts:
        server.psql(script, name)
        check_and_drop_keys()
    admin.run(f"{REPLICA_ROLE} INSERT INTO pgsnowflake.snowflake_keys VALUES ('k', '')")
    assert db.fetch_rows(LIST_KEYS) == [("k", b"")]


def test_restore_accepts_an_equal_key_and_rejects_another_secret(server, db):
    db.run(CREATE_KEYS)
    dump = server.run_program("pg_dump", "--data-only", db.info.dbname)
    server.psql(dump, db.info.dbname)
    secret = dict(db.fetch_rows(LIST_KEYS))["ord"].hex()
    db.run("SELECT snowflake_drop_key('ord'), snowflake_create_key('ord')")
    with pytest.raises(RuntimeError, match='key "ord" already exists with a different secret') as error:
        server.psql(dump, db.info.dbname)
    assert secret in dump and secret not in str(error.value) + server.read_log()


def test_no_command_on_the_relations_silently_loses_a_key(db, connect):
    db.run(CREATE_KEYS)
    expected, table = db.fetch_rows(LIST_KEYS), "pgsnowflake.snowflake_keys"
    for command in [f"DELETE FROM {table}", f"UPDATE {table} SET secret = ''", f"TRUNCATE {table}"]:
        db.expect_error("0A000", command)
    db.expect_error("0A000", "REFRESH MATERIALIZED VIEW pgsnowflake.key_store WITH NO DATA")
    for command in ["REFRESH MATERIALIZED VIEW", "REFRESH MATERIALIZED VIEW CONCURRENTLY", "VACUUM FULL"]:
        db.run(f"{command} pgsnowflake.key_store")
    assert db.fetch_rows(LIST_KEYS) == expected

    # Without this privilege, the refresh is not concurrent.
    db.run(f"REVOKE TEMPORARY ON DATABASE {db.info.dbname} FROM PUBLIC")
    refresher = connect()
    refresher.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("SELECT snowflake_create_key('later')")
    refresher.run("REFRESH MATERIALIZED VIEW pgsnowflake.key_store; COMMIT")
    assert db.fetch_value("SELECT snowflake_encrypt(1, 'later')") >= 0

    connect("postgres").run("ALTER EVENT TRIGGER snowflake_guard_keys DISABLE")
    db.expect_error("23514", f"ALTER TABLE {table} DISABLE TRIGGER ALL; INSERT INTO {table} VALUES ('k', '')")


def test_refresh_of_every_materialized_view_blocks_no_use_of_a_key(db, connect):
    db.run(f"{CREATE_KEYS}; CREATE MATERIALIZED VIEW without_index AS SELECT 1")
    client, query = connect(options="-c lock_timeout=1s"), "SELECT snowflake_encode_public_id(1, 'ord')"
    expected = client.fetch_value(query)
    db.run("""BEGIN; DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT oid::regclass FROM pg_class WHERE relkind = 'm' LOOP
            EXECUTE 'REFRESH MATERIALIZED VIEW ' || name;
        END LOOP; END $$""")
    assert client.fetch_value(query) == expected
    db.run("COMMIT")
    assert client.fetch_value(query) == expected


def test_every_table_can_be_emptied_while_no_key_exists(db):
    db.run("SELECT snowflake_incr('n'); DELETE FROM pgsnowflake.snowflake_keys")
    tables = db.fetch_column("SELECT 'pgsnowflake.' || tablename FROM pg_tables WHERE schemaname = 'pgsnowflake'")
    db.run(f"TRUNCATE {', '.join(tables)}")
    assert db.fetch_value("SELECT snowflake_incr('n')") == 1


def test_grant_on_every_table_exposes_no_key_after_a_revoke_on_snowflake_keys(db, connect):
    db.run(f"{CREATE_KEYS}; GRANT SELECT ON pgsnowflake.key_store TO PUBLIC")
    connect("postgres").run("""GRANT ALL ON ALL TABLES IN SCHEMA pgsnowflake TO bob WITH GRANT OPTION;
                               REVOKE ALL ON pgsnowflake.snowflake_keys FROM bob""")
    for query in ["TABLE pgsnowflake.key_store", LIST_KEYS]:
        connect("bob").expect_error("42501", query)


def test_key_created_during_or_after_a_failed_concurrent_reindex_is_in_every_index(db, connect, pool):
    reader, admin = connect(), connect("postgres")
    is_waiting = f"SELECT pg_blocking_pids({admin.info.backend_pid}) <> '{{}}'"
    for name, should_fail in [("first", False), ("second", True)]:
        # The reindex waits for this snapshot after it has filled the new index.
        reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        reindex = pool.submit(admin.run, "REINDEX TABLE CONCURRENTLY pgsnowflake.key_store")
        wait_until(lambda: db.fetch_value(is_waiting))
        try:
            if should_fail:
                admin.cancel()
                assert reindex.exception().sqlstate == "57014"
            db.run("SELECT snowflake_create_key(%s)", name)
        finally:
            reader.run("COMMIT")
        assert (reindex.exception() is not None) == should_fail
        assert db.fetch_value("SELECT snowflake_decrypt(snowflake_encrypt(1, %s), %s)", name, name) == 1


def test_keys_reach_a_standby_but_no_subscriber_or_change_feed(cluster_factory):
    settings = {"wal_level": "logical"}
    publisher, subscriber = cluster_factory.create_server(settings), cluster_factory.create_server()
    source, target = publisher.connect(), subscriber.connect()
    connection = f"CONNECTION 'host={publisher.base_directory} dbname=postgres'"

    def wait_for_subscriber():
        count = source.fetch_value("SELECT snowflake_incr('n')")
        query = """SELECT (SELECT value FROM pgsnowflake.snowflake_counters) = %s AND bool_and(srsubstate = 'r')
                   FROM pg_subscription_rel"""
        wait_until(lambda: target.fetch_value(query, count))

    def read_feed():
        """Returns the pgoutput messages since the last call."""
        return source.fetch_column("""SELECT data FROM pg_logical_slot_get_binary_changes(
            'feed', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')""")

    # 0.2.0 publishes its keys, and the subscriber keeps them through the update of both servers.
    source.run(f"{INSTALL_0_2_0}; SELECT snowflake_create_key('old'); CREATE PUBLICATION everything FOR ALL TABLES")
    source.run("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
    target.run(INSTALL_0_2_0)
    target.run(f"CREATE SUBSCRIPTION first {connection} PUBLICATION everything")
    wait_for_subscriber()
    target.run(UPDATE)
    source.run("SELECT snowflake_create_key('streamed')")
    assert b"streamed" in b"".join(read_feed())
    source.run(UPDATE)
    source.run("SELECT pg_create_logical_replication_slot('unfiltered', 'test_decoding')")
    published_keys = source.fetch_rows(LIST_KEYS)
    source.run("SELECT snowflake_create_key('private'), snowflake_create_key('dropped'), snowflake_drop_key('dropped')")
    source.run("INSERT INTO pgsnowflake.snowflake_keys VALUES ('restored', '')")
    source.run("REFRESH MATERIALIZED VIEW pgsnowflake.key_store")
    wait_for_subscriber()
    assert len(published_keys) == 2 and target.fetch_rows(LIST_KEYS) == published_keys
    changes = [message for message in read_feed() if message[:1] in b"IUDT"]
    assert [message[:1] for message in changes] == [b"U"], "only the counter has changed"
    unfiltered = str(source.fetch_column("SELECT data FROM pg_logical_slot_get_changes('unfiltered', NULL, NULL)"))
    assert "snowflake_counters" in unfiltered and "secret[" not in unfiltered

    # The initial copy of a new subscription has no key either.
    target.run("DROP SUBSCRIPTION first")
    target.run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake")
    target.run(f"CREATE SUBSCRIPTION second {connection} PUBLICATION everything")
    wait_for_subscriber()
    assert target.fetch_rows(LIST_KEYS) == []
    assert_table_is_empty(source)

    standby = cluster_factory.create_standby(publisher)
    source.run("SELECT snowflake_create_key('ord')")
    standby.wait_for_replay(publisher)
    public_id = standby.connect().fetch_value("SELECT snowflake_encode_public_id(7, 'ord')")
    standby.connect().expect_error("25006", "SELECT snowflake_create_key('other')")
    assert "private" in standby.run_program("pg_dump", "postgres")

    variables = f"""\\setenv SUBSCRIBER 'host={subscriber.base_directory} dbname=postgres'
                    \\setenv PATH {publisher.bin_directory}\n"""
    publisher.psql(variables + read_example("copy-key"))
    assert target.fetch_value("SELECT snowflake_decode_public_id(%s, 'ord')", public_id) == 7


def test_statement_with_a_snapshot_from_before_the_update_finds_its_key(db, connect):
    db.run(f"{INSTALL_0_2_0}; {CREATE_KEYS}")
    query, client = "SELECT snowflake_encrypt(1, 'ord')", connect()
    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    expected = client.fetch_value(query)
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    connect().run("SELECT snowflake_create_key('later')")
    db.run(f"{UPDATE}; COMMIT")
    assert client.fetch_value(query) == db.fetch_value(query) == expected
    assert len(db.fetch_rows(LIST_KEYS)) == 3
    assert_table_is_empty(db)


def test_update_rejects_objects_that_use_the_rows_of_the_table(db, connect):
    table = "pgsnowflake.snowflake_keys"
    db.run(f"{INSTALL_0_2_0}; {CREATE_KEYS}")
    for create, description in [
        (f"CREATE VIEW names AS SELECT name FROM {table}", "view public.names"),
        (f"CREATE TABLE tenants (key_name text REFERENCES {table})", "tenants_key_name_fkey"),
        (f"CREATE TABLE child () INHERITS ({table})", "table public.child"),
        (f"ALTER TABLE {table} ADD note text", "column note"),
    ]:
        assert description in db.expect_error("2BP01", f"{create}; {UPDATE}").message_primary
    connect("postgres").run(f"CREATE PUBLICATION keys FOR TABLE {table}")
    db.run(f"ALTER TABLE {table} ADD CHECK (name <> ''); GRANT SELECT, INSERT ON {table} TO bob; {UPDATE}")
    bob = connect("bob")
    bob.run("SELECT snowflake_create_key('bob')")
    assert len(bob.fetch_rows(LIST_KEYS)) == 3


def test_database_that_is_not_updated_ignores_a_relation_with_the_name_of_the_store(db, connect):
    db.run(f"{INSTALL_0_2_0}; {CREATE_KEYS}")
    expected = db.fetch_value("SELECT snowflake_encrypt(1, 'ord')")
    connect("postgres").run("""
        CREATE MATERIALIZED VIEW pgsnowflake.key_store AS SELECT 'ord' AS name, uuid_send(gen_random_uuid());
        CREATE UNIQUE INDEX ON pgsnowflake.key_store (name)""")
    assert db.fetch_value("SELECT snowflake_encrypt(1, 'ord')") == expected
