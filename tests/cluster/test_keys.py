"""Creating, listing and dropping keys. test_public_ids.py has the cipher's test vectors."""

import pytest

from harness import wait_until

SECRET, OTHER_SECRET = b"0123456789abcdef", b"fedcba9876543210"
CREATE = "SELECT snowflake_create_key('k', secret => %s, if_not_exists => %s)"
LIST_KEYS = "SELECT * FROM snowflake_list_keys()"


def test_encryption_depends_on_the_key_and_hides_id_order(db):
    db.run("SELECT snowflake_create_key('a'), snowflake_create_key('b')")
    distinct_count, collision_count, correlation, round_trips = db.fetch_row("""
        SELECT count(DISTINCT hidden), count(*) FILTER (WHERE hidden = snowflake_encrypt(id, 'b')),
            corr(hidden, id - snowflake_last()), bool_and(snowflake_decrypt(hidden, 'a') = id)
        FROM unnest(snowflake_batch(100000)) AS id, snowflake_encrypt(id, 'a') AS hidden""")
    assert (distinct_count, collision_count, round_trips) == (100_000, 0, True)
    assert abs(correlation) < 0.03


def test_key_can_change_between_rows_and_within_a_transaction(db):
    db.run("SELECT snowflake_create_key(n::text) FROM generate_series(0, 99) AS n")
    query = "SELECT count(DISTINCT snowflake_encrypt(1, (n % 100)::text)) FROM generate_series(1, 999) n"
    assert db.fetch_value(query) == 100
    encrypt_after_delete = """DO $$ DECLARE id bigint; BEGIN FOR n IN 1..2 LOOP
        id := snowflake_encrypt(n, '1'); PERFORM snowflake_drop_key('1'); END LOOP; END $$"""
    db.expect_error("42704", encrypt_after_delete)


def test_create_key_repeats_only_with_the_same_secret(db):
    db.run(CREATE, SECRET, True)
    db.run(CREATE, SECRET, True)
    db.run("SELECT snowflake_create_key('k', if_not_exists => true)")
    for sqlstate, secret, if_not_exists in [
        ("42710", SECRET, False),
        ("42710", OTHER_SECRET, False),
        ("42710", OTHER_SECRET, True),
        ("22023", SECRET + b"0", True),
        ("22023", b"", True),
        ("22004", None, True),
        ("22004", SECRET, None),
    ]:
        error = db.expect_error(sqlstate, CREATE, secret, if_not_exists)
        text = f"{error.message_primary} {error.message_detail} {error.message_hint} {error.context}"
        assert not any(part in text for secret in (SECRET, OTHER_SECRET) for part in (secret.hex(), secret.decode()))
    assert db.fetch_rows(LIST_KEYS) == [("k", SECRET)]


def test_concurrent_creation_waits_for_the_first_transaction(db, connect, pool):
    first, second = connect(), connect()
    is_waiting = f"SELECT pg_blocking_pids({second.info.backend_pid}) <> '{{}}'"
    for end, call, arguments, expected in [
        ("COMMIT", second.run, [CREATE, SECRET, True], SECRET),
        ("COMMIT", second.run, ["SELECT snowflake_create_key('k', if_not_exists => true)"], SECRET),
        ("COMMIT", second.expect_error, ["42710", CREATE, OTHER_SECRET, True], SECRET),
        ("ROLLBACK", second.run, [CREATE, OTHER_SECRET, False], OTHER_SECRET),
    ]:
        first.run("BEGIN")
        first.run(CREATE, SECRET, False)
        second.run("SELECT snowflake_create_key('other'), snowflake_drop_key('other')")
        creation = pool.submit(call, *arguments)
        wait_until(lambda: db.fetch_value(is_waiting))
        first.run(end)
        creation.result()
        db.run("BEGIN; SELECT snowflake_drop_key('k'); ROLLBACK")
        assert db.fetch_rows(LIST_KEYS) == [("k", expected)]
        db.run("SELECT snowflake_drop_key('k')")
    db.expect_error("42704", "SELECT snowflake_drop_key('k')")


def test_each_key_function_needs_its_privilege_on_the_table(db, connect):
    bob, table = connect("bob"), "pgsnowflake.snowflake_keys"
    for privilege, call in [
        ("INSERT", "snowflake_create_key('k')"),
        ("INSERT", "pgsnowflake.store_key('other', '')"),
        ("SELECT", "snowflake_list_keys()"),
        ("SELECT", "pgsnowflake.list_keys()"),
        ("DELETE", "snowflake_drop_key('k')"),
    ]:
        db.run(f"GRANT ALL ON {table} TO bob; REVOKE {privilege} ON {table} FROM bob")
        db.run(f"GRANT SELECT (name) ON {table} TO bob")
        bob.expect_error("42501", f"SELECT {call}")
        db.run(f"GRANT {privilege} ON {table} TO bob; ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")
        bob.expect_error("42501", f"SELECT {call}")
        db.run(f"ALTER TABLE {table} DISABLE ROW LEVEL SECURITY")
        bob.run(f"SELECT {call}")


def test_secret_appears_in_no_log_error_plan_or_statistic(cluster_factory):
    settings = {"log_statement": "all", "debug_print_plan": "on", "log_error_verbosity": "verbose"}
    settings |= {"auto_explain.log_min_duration": 0, "auto_explain.log_nested_statements": "on"}
    settings |= {"auto_explain.log_verbose": "on", "session_preload_libraries": "auto_explain"}
    server = cluster_factory.create_server(settings)
    db = server.connect()
    db.run("SELECT snowflake_create_key('a'), snowflake_create_key('b'); ANALYZE pgsnowflake.key_store")
    plan = str(db.fetch_rows("EXPLAIN (ANALYZE, VERBOSE) SELECT snowflake_encrypt(1, 'a')"))
    for sqlstate, call in [
        ("42710", "create_key('a')"),
        ("22004", "create_key(NULL)"),
        ("22023", "encrypt(-1, 'a')"),
    ]:
        db.expect_error(sqlstate, f"SELECT snowflake_{call}")
    statistics = str(db.fetch_rows("SELECT pg_stats::text FROM pg_stats WHERE tablename = 'key_store'"))

    log = server.read_log()
    assert "snowflake_create_key" in log and "Failing row" not in log
    secrets = db.fetch_column("SELECT encode(secret, 'hex') FROM snowflake_list_keys()")
    assert [(len(secret), secret in log + plan + statistics) for secret in secrets] == [(32, False)] * 2


@pytest.mark.parametrize(
    "change",
    [
        "SELECT snowflake_drop_key('k'); INSERT INTO pgsnowflake.snowflake_keys VALUES ('k', 'short')",
        "DROP INDEX pgsnowflake.key_store_name_idx",
        "ALTER TABLE pgsnowflake.snowflake_keys ALTER secret TYPE int USING 1",
        "ALTER TABLE pgsnowflake.snowflake_keys DROP secret",
        "ALTER TABLE pgsnowflake.snowflake_keys DROP CONSTRAINT snowflake_keys_pkey",
        "ALTER TABLE pgsnowflake.snowflake_keys DROP CONSTRAINT snowflake_keys_pkey, ADD PRIMARY KEY (secret)",
        "ALTER TABLE pgsnowflake.snowflake_keys SET SCHEMA public; ALTER TABLE snowflake_keys RENAME TO keys",
    ],
)
def test_altered_key_table_raises_an_error(db, connect, change):
    connect("postgres").run(f"SELECT snowflake_create_key('k'); {change}")
    db.expect_error("55000", "SELECT snowflake_encrypt(1, 'k')")
