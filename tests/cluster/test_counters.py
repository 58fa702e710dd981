"""snowflake_incr and snowflake_once."""

import itertools

import psycopg
import pytest

from harness import wait_until

ISOLATION_LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]


def run_transaction(session, level, sql, *parameters, commit=True):
    """Runs `sql` at isolation `level` and returns its value. Retries on 40001, as any caller at these levels must."""
    while True:
        try:
            with session.transaction(force_rollback=not commit):
                session.run(f"SET TRANSACTION ISOLATION LEVEL {level}")
                return session.fetch_value(sql, *parameters)
        except psycopg.errors.SerializationFailure:
            assert level != "READ COMMITTED"


@pytest.mark.parametrize("level", ISOLATION_LEVELS)
def test_counter_has_no_gaps_under_concurrency_and_rollbacks(connect, pool, level):
    def run_client(session):
        query = "SELECT snowflake_incr('invoice', 't')"
        values = [run_transaction(session, level, query, commit=n % 3) for n in range(60)]
        return [value for n, value in enumerate(values) if n % 3]

    assert sorted(itertools.chain(*pool.map(run_client, [connect() for _ in range(6)]))) == list(range(1, 241))


def test_counters_are_identified_by_key_and_field(db):
    calls = [
        "'a'",
        "'a', ''",
        "'a', 'x'",
        "'A'",
        "'a', by => 10",
        "'a', by => -13",
        "'a', by => 0",
        "'b', by => 0",
    ]
    assert [db.fetch_value(f"SELECT snowflake_incr({call})") for call in calls] == [1, 2, 1, 1, 12, -1, -1, 0]


INCREMENT_MANY = "SELECT array_agg(snowflake_incr({})) FROM generate_series(1, {}) AS n"
COUNTER_TABLE = "pgsnowflake.snowflake_counters"


INCREMENT_WITH_ROLLBACKS = """DO $$BEGIN FOR n IN 1..{} LOOP
    BEGIN PERFORM snowflake_incr('a'), snowflake_incr('a'), 1 / (n % 10); EXCEPTION WHEN division_by_zero THEN END;
END LOOP; END$$"""


@pytest.mark.parametrize(
    "increments",
    [INCREMENT_MANY.format("'a'", "{}"), INCREMENT_MANY.format("'a', (n % 3)::text", "{}"), INCREMENT_WITH_ROLLBACKS],
)
def test_page_reads_grow_linearly_with_the_number_of_increments(db, connect, increments):
    db.run(f"GRANT SELECT, INSERT, UPDATE (value) ON {COUNTER_TABLE} TO bob")
    bob = connect("bob")

    def count_page_reads(count):
        with bob.transaction(force_rollback=True):
            fetch_count_query = f"SELECT pg_stat_get_xact_blocks_fetched('{COUNTER_TABLE}'::regclass)"
            before = bob.fetch_value(fetch_count_query)
            bob.run(increments.format(count))
            return bob.fetch_value(fetch_count_query) - before

    assert 11 * count_page_reads(2000) > count_page_reads(20_000)


def test_repeated_increments_leave_table_and_index_consistent(db, server):
    random_text = db.fetch_value("SELECT left(string_agg(md5(n::text), ''), 1000) FROM generate_series(1, 40) AS n")
    for name in ["'a'", f"'{random_text}', '{random_text[::-1]}'"]:
        values = db.fetch_value(INCREMENT_MANY.format(name, 1000)) + db.fetch_value(INCREMENT_MANY.format(name, 1000))
        assert values == list(range(1, 2001))
    db.run("SET enable_seqscan = off")
    assert db.fetch_column(f"SELECT value FROM {COUNTER_TABLE} WHERE key > ''") == [2000, 2000]
    check = f"CREATE EXTENSION amcheck; SELECT bt_index_check('{COUNTER_TABLE}_pkey', heapallindexed => true)"
    server.psql(check, db.info.dbname)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("ROLLBACK TO early", 2),
        (f"UPDATE {COUNTER_TABLE} SET value = 7", 8),
        (f"DELETE FROM {COUNTER_TABLE}", 1),
        (f"TRUNCATE {COUNTER_TABLE}", 1),
        (
            f"TRUNCATE {COUNTER_TABLE}; INSERT INTO {COUNTER_TABLE} SELECT n, '', 99 FROM generate_series(1, 999) AS n",
            1,
        ),
        (f"CLUSTER {COUNTER_TABLE} USING snowflake_counters_pkey", 402),
    ],
)
def test_increment_sees_earlier_changes_of_its_transaction(db, change, expected):
    db.run(f"BEGIN; SELECT snowflake_incr('a'); SAVEPOINT early; {INCREMENT_MANY.format(repr('a'), 400)}; {change}")
    assert db.fetch_value(INCREMENT_MANY.format("'a'", 2)) == [expected, expected + 1]
    assert db.fetch_column(f"SELECT value FROM {COUNTER_TABLE} WHERE key = 'a'") == [expected + 1]


@pytest.mark.parametrize(
    ("change", "sqlstate"),
    [
        (f"ALTER TABLE {COUNTER_TABLE} ADD CHECK (value < 4)", "23514"),
        (f"CREATE UNIQUE INDEX ON {COUNTER_TABLE} ((1 / (4 - value)))", "22012"),
        (f"ALTER TABLE {COUNTER_TABLE} ADD rest bigint GENERATED ALWAYS AS (1 / (4 - value)) STORED", "22012"),
        (
            f"ALTER TABLE {COUNTER_TABLE} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;"
            f" CREATE POLICY small ON {COUNTER_TABLE} USING (value < 4)",
            "42501",
        ),
        (
            "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE; END';"
            f" CREATE TRIGGER no BEFORE UPDATE ON {COUNTER_TABLE} FOR EACH ROW EXECUTE FUNCTION no()",
            "0Z002",
        ),
        (f"REVOKE UPDATE ON {COUNTER_TABLE} FROM pg_database_owner", "42501"),
        ("SET TRANSACTION READ ONLY", "25006"),
        ("SELECT snowflake_incr('a', by => 9223372036854775804)", "22003"),
    ],
)
def test_repeated_increment_enforces_the_same_checks_as_the_first(db, server, change, sqlstate):
    server.psql("GRANT CREATE ON SCHEMA pgsnowflake TO alice", db.info.dbname)
    db.run(f"BEGIN; {INCREMENT_MANY.format(repr('a'), 3)}; {change}")
    db.expect_error(sqlstate, "SELECT snowflake_incr('a')")


def test_increment_of_a_row_written_by_another_transaction_falls_back_to_the_upsert(db, connect):
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SAVEPOINT s; SELECT snowflake_incr('a'); ROLLBACK TO s")
    connect().run("SELECT snowflake_incr('a')")
    db.expect_error("40001", "SELECT snowflake_incr('a')")


def test_overflow_raises_an_error_and_keeps_the_value(db):
    db.run("SELECT snowflake_incr('a', by => 9223372036854775807)")
    db.expect_error("22003", "SELECT snowflake_incr('a')")
    assert db.fetch_value("SELECT snowflake_incr('a', by => 0)") == 2**63 - 1


@pytest.mark.parametrize("level", ISOLATION_LEVELS)
def test_concurrent_callers_of_once_get_the_same_id_for_a_key(connect, pool, level):
    def run_client(session):
        return [run_transaction(session, level, "SELECT snowflake_once('pay', %s)", str(key)) for key in range(100)]

    first, *others = pool.map(run_client, [connect() for _ in range(6)])
    assert len(set(first)) == 100 and all(ids == first for ids in others)


@pytest.mark.parametrize("level", ISOLATION_LEVELS)
@pytest.mark.parametrize("end_statement", ["COMMIT", "ROLLBACK"])
def test_once_waits_for_an_uncommitted_call_with_the_same_key(db, connect, pool, level, end_statement):
    once = "SELECT snowflake_once('pay', 'k')"
    db.run("BEGIN")
    first = db.fetch_value(once)
    second = pool.submit(run_transaction, connect(), level, once)
    wait_until(lambda: db.fetch_value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
    db.run(end_statement)
    assert (second.result() == first) == (end_statement == "COMMIT")
    assert db.fetch_value(once) == second.result()


def test_long_keys_that_differ_in_the_last_character_get_distinct_ids(db):
    random_text = db.fetch_value("SELECT string_agg(md5(n::text), '') FROM generate_series(1, 32768) AS n")
    keys = [
        "",
        "é" * 300,
        "😀" * 300,
        *(random_text[:length] + last for length in (299, 300, 2**20 - 1) for last in "xy"),
    ]

    def fetch_ids():
        return [db.fetch_value("SELECT snowflake_once(%s, %s)", random_text[-1000:], key) for key in keys]

    assert len(set(ids := fetch_ids())) == len(keys) and fetch_ids() == ids
    assert db.fetch_value("SELECT snowflake_incr(%s, %s)", random_text[:1000], random_text[-1000:]) == 1


def test_null_arguments_oversized_keys_and_read_only_transactions_are_rejected(db):
    for sqlstate, call in [
        ("22004", "incr(NULL)"),
        ("22004", "incr('a', NULL)"),
        ("22004", "incr('a', 'b', NULL)"),
        ("22004", "once(NULL, 'k')"),
        ("22004", "once('s', NULL)"),
        ("54000", "incr(repeat('k', 1001))"),
        ("54000", "incr('k', repeat('k', 1001))"),
        ("54000", "once(repeat('s', 1001), 'k')"),
        ("54000", "once('s', repeat('k', 1048577))"),
    ]:
        db.expect_error(sqlstate, f"SELECT snowflake_{call}")
    db.expect_error("25006", "BEGIN READ ONLY; SELECT snowflake_incr('a')")


def test_purge_deletes_only_old_entries(db):
    old_id = "snowflake_min(now() - interval '8 days')"
    db.run(f"INSERT INTO pgsnowflake.snowflake_once_entries VALUES ('s', 'old', {old_id})")
    once = "SELECT snowflake_once('s', '{}')"
    recent_id = db.fetch_value(once.format("new"))
    assert db.fetch_value("SELECT snowflake_once_purge('7 days')") == 1
    assert db.fetch_value(once.format("new")) == recent_id < db.fetch_value(once.format("old"))


def test_access_requires_grants_and_a_dump_preserves_grants_and_data(server, db, connect, restore):
    calls = [
        "snowflake_incr('a')",
        "snowflake_once('s', 'k')",
        "snowflake_encrypt(5, 'k')",
        "snowflake_decrypt(5, 'k')",
    ]
    db.run("SELECT snowflake_create_key('k')")
    bob = connect("bob")
    for call in [*calls, "snowflake_once_purge('1 day')", "snowflake_create_key('mine')"]:
        bob.expect_error("42501", f"SELECT {call}")

    db.run("""GRANT SELECT, INSERT, UPDATE ON pgsnowflake.snowflake_counters TO bob;
              GRANT SELECT, INSERT ON pgsnowflake.snowflake_once_entries TO bob;
              GRANT EXECUTE ON FUNCTION snowflake_encrypt, snowflake_decrypt TO bob""")
    count, *stable_values = bob.fetch_row(f"SELECT {', '.join(calls)}")
    restored = server.connect(restore().info.dbname, "bob")
    assert restored.fetch_row(f"SELECT {', '.join(calls)}") == (count + 1, *stable_values)
    restored.expect_error("42501", "SELECT * FROM pgsnowflake.snowflake_keys")


def test_once_accepts_a_layout_and_purge_decodes_each_entry_in_its_layout(db):
    once = "SELECT snowflake_once('s', 'k', 'js53')"
    first = db.fetch_value(once)
    assert db.fetch_value(once) == first < 2**53
    assert "in layout js53, not default" in db.expect_error("22023", "SELECT snowflake_once('s', 'k')").message_primary
    db.expect_error("22004", "SELECT snowflake_once('s', 'k', NULL)")
    assert db.fetch_value("SELECT snowflake_once('s', 'other') = snowflake_once('s', 'other', 'default')")
    db.run("""INSERT INTO pgsnowflake.snowflake_once_entries
              VALUES ('s', 'old', snowflake_min(now() - interval '2 days', 'twitter'), 'twitter')""")
    assert db.fetch_value("SELECT snowflake_once_purge('1 day')") == 1
    assert db.fetch_value(once) == first
