"""snowflake_revert, and uninstalling."""

import pytest

from harness import is_increasing
from harness.manual import read_example

REVERT = "SELECT snowflake_revert('t', 'id')"
INSERT = "INSERT INTO t DEFAULT VALUES RETURNING id"
COLUMN_DEFINITION = """SELECT atttypid::regtype::text, attidentity, atthasdef FROM pg_attribute
            WHERE attrelid = 't'::regclass AND attname = 'id'"""
FILENODES = (
    "SELECT relname, relfilenode FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')"
)


@pytest.mark.parametrize(
    "column",
    [
        "snowflake_serial",
        "snowflake_serial DEFAULT snowflake_next('twitter')",
        "bigint DEFAULT snowflake_next(1, 2)",
        """bigint DEFAULT snowflake_next(1, 2, '{"epoch": "2020-01-01T00:00:00Z", "tick_ms": 10}')""",
    ],
)
def test_key_becomes_an_identity_above_every_id_without_a_rewrite(db, connect, column):
    db.run(f"""CREATE TABLE t (id {column} PRIMARY KEY); CREATE TABLE child (parent bigint REFERENCES t);
               CREATE VIEW seen AS SELECT id FROM t; GRANT SELECT, INSERT ON t, seen TO bob""")
    generated_ids = db.fetch_column("INSERT INTO t SELECT FROM generate_series(1, 1000) RETURNING id")
    db.run("DELETE FROM t WHERE id > %s", generated_ids[499])
    filenodes = dict(db.fetch_rows(FILENODES))
    assert db.fetch_column(REVERT) and db.fetch_column(REVERT) == []
    assert db.fetch_row(COLUMN_DEFINITION) == ("bigint", "d", False)
    assert dict(db.fetch_rows(FILENODES)) == filenodes

    db.run("DROP EXTENSION pg_snowflake")
    bob = connect("bob")
    first, second = bob.fetch_value(INSERT), bob.fetch_value(INSERT)
    assert generated_ids[-1] < first == second - 1 and bob.fetch_value("SELECT count(*) FROM seen") == 502


def test_deleted_legacy_key_is_not_reused(db):
    db.run("CREATE TABLE t (id serial); INSERT INTO t SELECT FROM generate_series(1, 5); DELETE FROM t WHERE id > 3")
    db.run(f"SELECT snowflake_adopt('t', 'id'); {REVERT}")
    assert db.fetch_value(INSERT) > 5


def test_js53_keys_stay_below_2_to_the_53(db):
    db.run("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t SELECT FROM generate_series(1, 41)")
    db.run("SELECT snowflake_adopt('t', 'id', 'js53')")
    generated_id = db.fetch_value(INSERT)
    db.run(REVERT)
    assert generated_id < db.fetch_value(INSERT) < 2**53


def test_revert_needs_no_node_and_sees_rows_hidden_by_a_policy(db, connect):
    db.run("""CREATE TABLE t (id snowflake_serial); INSERT INTO t VALUES (9000000000000000000);
              ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
              CREATE POLICY low ON t USING (id <> 9000000000000000000)""")
    admin = connect("postgres")
    admin.run(f"SET pg_snowflake.machine = -1; SET ROLE alice; {REVERT}; RESET ROLE")
    assert admin.fetch_value(INSERT) == 9000000000000000001
    assert admin.fetch_value("SELECT relforcerowsecurity FROM pg_class WHERE oid = 't'::regclass")


@pytest.mark.parametrize(
    "tables",
    [
        """CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next()) PARTITION BY RANGE (id);
           CREATE TABLE part PARTITION OF t DEFAULT""",
        """CREATE TABLE t (id snowflake_serial, kind int) PARTITION BY LIST (kind);
           CREATE TABLE part PARTITION OF t DEFAULT""",
        "CREATE TABLE t (id snowflake_serial); CREATE TABLE part () INHERITS (t)",
    ],
)
def test_inserts_into_parent_and_child_get_increasing_keys_after_revert(db, connect, restore, tables):
    db.run(f"{tables}; GRANT SELECT, INSERT ON t, part TO bob")
    bob, inserts = connect("bob"), [INSERT, INSERT.replace(" t ", " part ")]
    ids = [bob.fetch_value(sql) for sql in inserts]
    for change in [
        REVERT,
        "SELECT pg_sleep(0.01), snowflake_adopt('t', 'id', 'default')",
        f"{REVERT}; DROP EXTENSION pg_snowflake",
    ]:
        db.run(change)
        ids += [bob.fetch_value(sql) for sql in inserts]
    assert is_increasing(ids, [restore().fetch_value(inserts[1])])


def test_child_does_not_use_the_sequence_from_before_adoption(db):
    db.run("""CREATE TABLE t (id bigserial); CREATE TABLE part () INHERITS (t);
              CREATE TABLE other (id bigint DEFAULT nextval('t_id_seq')); SELECT snowflake_adopt('t', 'id')""")
    generated_id = db.fetch_value(INSERT)
    db.run(REVERT)
    assert generated_id < db.fetch_value(INSERT.replace(" t ", " part "))


def test_identity_of_a_truncated_table_starts_above_earlier_ids(db):
    db.run("CREATE TABLE t (id snowflake_serial PRIMARY KEY)")
    generated_id = db.fetch_value(INSERT)
    db.run(f"TRUNCATE t; {REVERT}")
    assert generated_id < db.fetch_value(INSERT)


def test_column_statistics_are_preserved(db):
    db.run(f"CREATE TABLE t (id snowflake_serial); {INSERT}; ANALYZE t; {REVERT}")
    assert db.fetch_value("SELECT count(*) FROM pg_stats WHERE tablename = 't'") == 1


def test_identity_starts_above_a_row_committed_during_the_lock_wait(db, connect, pool):
    db.run("CREATE TABLE t (id snowflake_serial PRIMARY KEY)")
    db.run("BEGIN; INSERT INTO t VALUES (9000000000000000000)")
    other = connect()
    future = pool.submit(other.run, REVERT)
    db.wait_for_pg_sleep(other)
    db.run("COMMIT")
    future.result()
    assert db.fetch_value(INSERT) == 9000000000000000001


@pytest.mark.parametrize(
    ("sqlstate", "setup"),
    [
        ("55000", "CREATE TABLE t (id bigserial)"),
        ("55000", "CREATE TABLE t (id bigint)"),
        ("55000", "CREATE TABLE t (id bigint DEFAULT snowflake_next() / 2)"),
        (
            "55000",
            """CREATE FUNCTION mine() RETURNS snowflake_layout RETURN 'js53'::snowflake_layout;
               CREATE TABLE t (id bigint DEFAULT snowflake_next(mine()))""",
        ),
        ("42703", "CREATE TABLE t (other snowflake_serial)"),
        ("23502", "CREATE TABLE t (id snowflake_serial); INSERT INTO t VALUES (NULL)"),
        ("0A000", "CREATE TABLE t (id snowflake_serial) PARTITION BY RANGE (id)"),
        ("0A000", "CREATE DOMAIN key AS snowflake_serial CHECK (VALUE > 0); CREATE TABLE t (id key)"),
    ],
)
def test_unsupported_columns_are_rejected(db, sqlstate, setup):
    db.run(setup)
    db.expect_error(sqlstate, REVERT)


def test_documented_uninstall_procedure_keeps_every_column(server, db):
    db.run("""
        CREATE SCHEMA "A b"; CREATE TABLE "A b"."T" ("I d" snowflake_serial PRIMARY KEY);
        CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next('js53')) PARTITION BY RANGE (id);
        SELECT snowflake_partition('t', now(), now() + '3 days', '1 day', 'js53');
        CREATE VIEW seen AS TABLE "A b"."T"; INSERT INTO seen DEFAULT VALUES; INSERT INTO t DEFAULT VALUES""")
    server.psql(read_example("uninstall"), db.info.dbname, "alice")
    db.run("INSERT INTO seen DEFAULT VALUES; INSERT INTO t DEFAULT VALUES")
    assert db.fetch_row('SELECT count(DISTINCT id), count(DISTINCT "I d") FROM t, seen') == (2, 2)
    assert db.fetch_value("SELECT to_regnamespace('pgsnowflake')") is None
