"""Commands that drop the extension with CASCADE."""

from harness import wait_until

DROP = "DROP EXTENSION pg_snowflake CASCADE"
CREATE_TABLE = "CREATE TABLE t (id snowflake_serial PRIMARY KEY); INSERT INTO t VALUES (1)"
PARTITION = "CREATE TABLE p PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 2)"
IS_INSTALLED = "SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_snowflake')"

# The setup, the end of the error message, and what the hint says to do.
LOSSES = [
    (CREATE_TABLE, 'column "id" of table "t"', "SELECT snowflake_revert('t', 'id')"),
    (
        "CREATE DOMAIN d AS snowflake_serial; CREATE TABLE t AS SELECT 1::d AS id",
        'column "id" of table "t"',
        "ALTER TABLE t ALTER COLUMN id TYPE bigint",
    ),
    (
        "CREATE TABLE t AS SELECT '{1}'::snowflake_serial[] AS ids",
        'column "ids" of table "t"',
        "ALTER TABLE t ALTER COLUMN ids TYPE bigint[]",
    ),
    (
        "CREATE TABLE t AS SELECT 'js53'::snowflake_layout AS layout",
        'column "layout" of table "t"',
        "ALTER TABLE t ALTER COLUMN layout TYPE text",
    ),
    (
        "CREATE TABLE t (id bigint, at timestamptz GENERATED ALWAYS AS (snowflake_time(id)) STORED);"
        "INSERT INTO t VALUES (1)",
        'column "at" of table "t"',
        "ALTER TABLE t ALTER COLUMN at DROP EXPRESSION",
    ),
    (
        f"CREATE TABLE t (id snowflake_serial, n int) PARTITION BY LIST (n); {PARTITION}",
        'column "id" of table "p"',
        "ALTER TABLE t ALTER COLUMN id TYPE bigint",
    ),
    (
        "CREATE TYPE pair AS (id snowflake_serial, n int); CREATE TABLE t AS SELECT ARRAY[(1, 2)::pair] AS pairs",
        'column "pairs" of table "t"',
        "ALTER TABLE t ALTER COLUMN pairs TYPE text",
    ),
    (
        f"{CREATE_TABLE}; ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        'column "id" of table "t"',
        "ALTER TABLE t ALTER COLUMN id TYPE bigint, DISABLE ROW LEVEL SECURITY",
    ),
    (
        f"CREATE TABLE old (id snowflake_serial, n int) PARTITION BY RANGE (id); {PARTITION.replace(' t ', ' old ')}",
        '"p"',
        "CREATE TABLE t AS SELECT id::bigint FROM old; DROP TABLE old",
    ),
    (
        """CREATE TABLE old (id bigint) PARTITION BY RANGE (snowflake_time(id));
        CREATE TABLE p PARTITION OF old DEFAULT; INSERT INTO old VALUES (1)""",
        'data in "p"',
        "CREATE TABLE t AS TABLE old; DROP TABLE old",
    ),
    (
        "CREATE TABLE pgsnowflake.t AS SELECT 1::snowflake_serial AS id",
        '"t"',
        "ALTER TABLE pgsnowflake.t SET SCHEMA public; ALTER TABLE t ALTER COLUMN id TYPE bigint",
    ),
    (
        "CREATE MATERIALIZED VIEW v AS SELECT 1::snowflake_serial AS id",
        'data in "v"',
        "CREATE TABLE t AS SELECT id::bigint FROM v; DROP MATERIALIZED VIEW v",
    ),
]


def expect_rejection(session, command=DROP):
    with session.transaction(force_rollback=True):
        message = session.expect_error("2BP01", command).message_primary
    assert message.startswith("cannot drop extension pg_snowflake: that would delete")
    return message


def test_data_loss_is_rejected_and_the_hint_keeps_the_data(db, connect):
    connect("postgres").run("GRANT CREATE ON SCHEMA pgsnowflake TO alice")
    for setup, expected, fix in LOSSES:
        with db.transaction(force_rollback=True):
            db.run(setup)
            assert expect_rejection(db).endswith(expected), setup
            db.run(fix)
            rows = db.fetch_rows("SELECT t::text FROM t")
            db.run(DROP)
            assert len(rows) == 1 and db.fetch_rows("SELECT t::text FROM t") == rows, setup


def test_every_command_that_drops_the_extension_is_rejected_in_a_new_connection(db, connect):
    db.run("DROP EXTENSION pg_snowflake; CREATE SCHEMA ids; CREATE EXTENSION pg_snowflake SCHEMA ids")
    connect("postgres").run(f"SET search_path = public, ids; {CREATE_TABLE}")
    for command in [
        DROP,
        "DROP SCHEMA ids CASCADE",
        "DROP OWNED BY alice CASCADE",
        "DROP EXTENSION plpgsql CASCADE",
        f"SET session_replication_role = replica; {DROP}",
        f"DO 'BEGIN {DROP}; END'",
        # Another command runs between the extension's event trigger and the deletions.
        f"""CREATE FUNCTION f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN CREATE TABLE log (); END';
            CREATE EVENT TRIGGER z ON ddl_command_start WHEN TAG IN ('DROP EXTENSION') EXECUTE FUNCTION f(); {DROP}""",
    ]:
        assert expect_rejection(connect("postgres"), command).endswith('table "t"'), command


def test_table_of_a_dependent_extension_is_protected_unless_that_is_named(connect):
    session = connect("postgres")
    # These are the catalog rows of an extension whose control file has `requires = pg_snowflake`.
    session.run(f"""INSERT INTO pg_extension VALUES (4000000000, 'app', 10, 'public'::regnamespace, false, '1');
        INSERT INTO pg_depend
        SELECT tableoid, 4000000000, 0, tableoid, oid, 0, 'n' FROM pg_extension WHERE extname = 'pg_snowflake';
        {CREATE_TABLE}; ALTER EXTENSION app ADD TABLE t""")
    assert expect_rejection(session).endswith('"t"')
    session.run("DROP EXTENSION app, pg_snowflake CASCADE")
    assert not session.fetch_value(IS_INSTALLED)


def test_commands_that_lose_no_other_data_are_accepted(db):
    other_table = CREATE_TABLE.replace(" t ", " app.t ")
    db.run("CREATE SCHEMA app; SELECT snowflake_once('scope', 'key'), snowflake_create_key('k')")
    for commands in [
        f"{CREATE_TABLE}; DELETE FROM t; {DROP}",
        f"CREATE TABLE t (id bigint DEFAULT snowflake_next()); INSERT INTO t DEFAULT VALUES; {DROP}",
        f"CREATE MATERIALIZED VIEW v AS SELECT snowflake_time(id) FROM generate_series(1, 2) AS id; {DROP}",
        f"{CREATE_TABLE}; DROP SCHEMA public CASCADE",
        f"{other_table}; DROP SCHEMA public, app CASCADE",
        f"{other_table}; DROP SCHEMA IF EXISTS app, missing, public CASCADE",
        f"{other_table}; DROP OWNED BY CURRENT_USER CASCADE",
        f"""CREATE TABLE t (id snowflake_serial, n int) PARTITION BY RANGE (id); {PARTITION.replace(" p ", " app.p ")};
            DROP SCHEMA public CASCADE""",
        # A loss in one command does not count against the next.
        f"""CREATE DOMAIN app.d AS snowflake_serial; CREATE TABLE t AS SELECT 1::app.d; DROP SCHEMA app CASCADE;
            {DROP}""",
    ]:
        with db.transaction(force_rollback=True):
            db.run(commands)
            assert not db.fetch_value(IS_INSTALLED), commands


def test_insert_that_commits_while_the_command_waits_is_seen(db, connect, pool):
    writer = connect()
    db.run("CREATE TABLE t (id snowflake_serial)")
    db.run("SET default_transaction_isolation = 'repeatable read'")
    with writer.transaction():
        writer.run("INSERT INTO t VALUES (1)")
        drop = pool.submit(expect_rejection, db)
        wait_until(lambda: writer.fetch_value("SELECT pg_blocking_pids(%s)", db.info.backend_pid))
    assert drop.result().endswith('table "t"')


def test_temporary_table_of_another_connection_is_protected(db, connect):
    other = connect()
    other.run(CREATE_TABLE.replace("TABLE", "TEMP TABLE"))
    assert expect_rejection(db).endswith('table "t"')
    other.run("TRUNCATE t")
    db.run(DROP)


def test_restore_with_clean_replaces_the_extension(server, db):
    name, dump = db.info.dbname, server.base_directory / "clean.dump"
    db.run(CREATE_TABLE)
    server.run_program("pg_dump", "--format=custom", f"--file={dump}", name)
    db.run("INSERT INTO t VALUES (2)")
    server.run_program("pg_restore", "--clean", "--exit-on-error", f"--dbname={name}", dump)
    assert db.fetch_column("TABLE t") == [1]
