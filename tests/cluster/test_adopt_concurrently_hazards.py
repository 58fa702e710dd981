"""What other connections may do while snowflake_adopt_concurrently runs."""

import contextlib

import pytest

from harness import VERSION, wait_until
from harness.manual import read_example

CALL = "CALL snowflake_adopt_concurrently('app.t', 'id')"
CLEAN_UP = "CALL snowflake_clean_up_adoptions()"
WORK_OBJECTS = """SELECT relname FROM pg_class WHERE relname ~ '^pgsnowflake_'
                  UNION ALL SELECT proname FROM pg_proc WHERE proname ~ '^pgsnowflake_'
                  UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ '^pgsnowflake_'"""
PROGRESS = "SELECT table_name::text, pid, phase, rows_copied FROM pgsnowflake.snowflake_adoptions"
# Whenever the caller indexes or replays a row of the shadow, it waits for the advisory lock of its phase.
# A sequence counts those calls during the swap, since it survives a rollback.
PAUSE_FUNCTION = """
    CREATE SEQUENCE swap_call_count;
    CREATE FUNCTION pause(id bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN
        IF current_setting('application_name') = 'caller' AND id % 1000 = 1 THEN
            PERFORM pg_advisory_lock_shared(hashtext(phase)), pg_advisory_unlock_shared(hashtext(phase)),
                CASE phase WHEN 'swapping' THEN nextval('public.swap_call_count') END
            FROM pgsnowflake.snowflake_adoptions WHERE pid = pg_backend_pid();
        END IF;
        RETURN true;
    END $$"""
TABLE = """
    DROP SCHEMA IF EXISTS app, renamed CASCADE; CREATE SCHEMA app; GRANT USAGE ON SCHEMA app TO PUBLIC;
    CREATE TYPE app.mood AS ENUM ('sad', 'glad'); CREATE TYPE app.pair AS (a int, b int);
    CREATE TABLE app.t (id serial PRIMARY KEY, weight int, logged text, moods app.mood[], pair app.pair);
    INSERT INTO app.t (weight) SELECT generate_series(1, 10); CREATE INDEX ON app.t (pause(id));
    CREATE VIEW app.v AS SELECT id FROM app.t"""
IS_WAITING = "SELECT EXISTS (SELECT FROM pg_locks WHERE pid = %s AND locktype = 'advisory' AND NOT granted)"


class Adoption:
    """Calls the procedure in a connection of its own, and pauses it."""

    def __init__(self, db, connect, pool):
        self.db, self.pool, self.notices = db, pool, []
        self.caller = connect(application_name="caller")
        self.caller.add_notice_handler(lambda notice: self.notices.append(notice.message_primary))
        self.pid = self.caller.info.backend_pid
        db.run(PAUSE_FUNCTION + ";" + TABLE)

    def block_phase(self, phase):
        self.db.run("SELECT pg_advisory_lock(hashtext(%s))", phase)

    def unblock_phase(self, phase):
        self.db.run("SELECT pg_advisory_unlock(hashtext(%s))", phase)

    def wait_for_pause(self):
        wait_until(lambda: self.call.done() or self.db.fetch_value(IS_WAITING, self.pid))
        assert not self.call.done(), self.call.result()

    @contextlib.contextmanager
    def pause_after_copy(self):
        self.block_phase("indexing")
        try:
            self.call = self.pool.submit(self.caller.run, CALL)
            self.wait_for_pause()
            yield
        finally:
            self.unblock_phase("indexing")

    def abandon(self):
        with self.pause_after_copy():
            self.db.run("SELECT pg_cancel_backend(%s)", self.pid)
            assert self.wait_for_sqlstate() == "57014"

    def wait_for_sqlstate(self):
        error = self.call.exception(60)
        return error and error.sqlstate

    def get_work_table(self, kind):
        return f"app.pgsnowflake_{kind}_{self.db.fetch_value("SELECT 'app.t'::regclass::oid")}"


@pytest.fixture
def adoption(db, connect, pool):
    return Adoption(db, connect, pool)


# Each with the SQLSTATE of the call. `{log}` is the name of the log.
DDL_CASES = {
    "TRUNCATE app.t": "55000",
    "VACUUM FULL app.t": "55000",
    "ALTER TABLE app.t ADD extra int DEFAULT 1": "55000",
    "ALTER TABLE app.t DROP logged": "55000",
    "ALTER TABLE app.t RENAME logged TO other": "55000",
    "ALTER TABLE app.t ALTER logged TYPE varchar": "55000",
    "CREATE INDEX ON app.t (weight)": "55000",
    """ALTER TABLE app.t DISABLE TRIGGER USER; DELETE FROM app.t;
       ALTER TABLE app.t ENABLE ALWAYS TRIGGER pgsnowflake_log""": "55000",
    "ALTER TABLE app.t RENAME TO other": "55000",
    "DROP TABLE app.t CASCADE": "55000",
    "ALTER SCHEMA app RENAME TO renamed; DELETE FROM renamed.t; ALTER SCHEMA renamed RENAME TO app": "55000",
    """UPDATE app.t SET moods = '{{sad}}'; ALTER TYPE app.mood RENAME VALUE 'sad' TO 'blue';
       ALTER TYPE app.mood RENAME VALUE 'glad' TO 'sad' """: "55000",
    "UPDATE app.t SET pair = (1, 2); ALTER TYPE app.pair DROP ATTRIBUTE a, ADD ATTRIBUTE c int": "55000",
    "DELETE FROM app.t; TRUNCATE {log}": "55000",
    "DROP TABLE {log}": "55000",
    "CREATE TABLE app.c (t int REFERENCES app.t)": "55000",
    "CREATE PUBLICATION p FOR TABLE app.t": "55000",
    "CREATE RULE r AS ON DELETE TO app.t DO INSTEAD NOTHING": "0A000",
    "CREATE RULE r AS ON INSERT TO {log} DO INSTEAD NOTHING": "0A000",
}


def test_ddl_fails_the_call_and_no_write(db, adoption):
    sqlstates = {}
    for statement in DDL_CASES:
        db.run(TABLE)
        table = db.fetch_value("SELECT 'app.t'::regclass::oid")
        with adoption.pause_after_copy():
            db.run(statement.format(log=adoption.get_work_table("log")))
            for name in db.fetch_column("SELECT oid::regclass::text FROM pg_class WHERE oid = %s", table):
                db.run(f"INSERT INTO {name} (weight) VALUES (11); UPDATE {name} SET weight = 12 WHERE weight = 11")
        sqlstates[statement] = adoption.wait_for_sqlstate()
        assert db.fetch_column(WORK_OBJECTS) == [], statement
    assert sqlstates == DDL_CASES


def test_new_dependents_are_preserved(db, adoption):
    with adoption.pause_after_copy():
        db.run("""CREATE VIEW app.w AS SELECT * FROM app.t; GRANT SELECT ON app.t TO bob;
                  CREATE POLICY p ON app.t USING (id > 1); ALTER TABLE app.t ENABLE ROW LEVEL SECURITY;
                  CREATE TABLE app.c (t bigint REFERENCES app.t); ALTER TABLE app.t ALTER weight SET DEFAULT 7;
                  UPDATE app.t SET weight = 0 WHERE id = 2""")
    adoption.call.result()
    db.run("INSERT INTO app.t DEFAULT VALUES")
    db.expect_error("23503", "INSERT INTO app.c VALUES (99)")
    assert db.fetch_row("SELECT sum(weight), pg_typeof(max(id))::text FROM app.w") == (60, "bigint")
    assert db.fetch_row("""SELECT has_table_privilege('bob', oid, 'SELECT'), relrowsecurity,
                               (SELECT count(*) FROM pg_policy)
                           FROM pg_class WHERE oid = 'app.t'::regclass""") == (True, True, 1)


def test_only_the_owner_can_use_the_work_tables(db, connect, adoption):
    db.run(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob; ALTER DEFAULT PRIVILEGES REVOKE ALL ON TABLES FROM alice"
    )
    bob, other = connect("bob"), connect("postgres")
    log, shadow = map(adoption.get_work_table, ["log", "shadow"])
    with adoption.pause_after_copy():
        db.run("DELETE FROM app.t WHERE id = 2")
        for statement in [f"TABLE {log}", f"TABLE {shadow}", f"TRUNCATE {log}", f"SELECT {log}()"]:
            bob.expect_error("42501", statement)
        db.run("GRANT SELECT, INSERT ON ALL TABLES IN SCHEMA app TO bob; REVOKE ALL ON app.t FROM bob")
        other.run("SET ROLE pg_read_all_data")
        for session in (bob, other):
            assert session.fetch_rows(f"SELECT 1 FROM {log} UNION ALL SELECT 1 FROM {shadow}") == []
        other.run("SET ROLE pg_write_all_data")
        for session in (bob, other):
            session.expect_error("42501", f"INSERT INTO {log} VALUES (pg_current_xact_id(), 1, '(99,,,,)')")
    adoption.call.result()
    bob.expect_error("42501", "TABLE app.t")
    assert other.fetch_value("SELECT NOT relrowsecurity FROM pg_class WHERE oid = 'app.t'::regclass")


def test_progress_is_reported_and_a_second_call_is_rejected(db, connect, adoption):
    with adoption.pause_after_copy():
        assert connect("bob").fetch_rows(PROGRESS) == [("app.t", adoption.pid, "indexing", 10)]
        db.run("UPDATE app.t SET weight = 0 WHERE id < 4; SELECT pg_stat_force_next_flush()")
        wait_until(lambda: db.fetch_value("SELECT changes_pending FROM pgsnowflake.snowflake_adoptions") == 6)
        db.expect_error("55006", CALL)
        db.run(CLEAN_UP)
        assert db.fetch_rows(read_example("alert")) == []
    adoption.call.result()
    assert [notice.split()[0] for notice in adoption.notices] == [
        "logging",
        "copying",
        "indexing",
        "replaying",
        "swapping",
    ]
    assert db.fetch_value("SELECT sum(weight) FROM app.t") == 49 and db.fetch_rows(PROGRESS) == []


def test_abandoned_log_is_reported_and_removed_also_in_a_restored_dump(db, adoption, restore, schema):
    before = schema()
    adoption.abandon()
    for session in (restore(), db):
        session.run("UPDATE app.t SET weight = 0")
        assert session.fetch_row(read_example("alert"))[-1] == "app.t"
        session.run(CLEAN_UP)
        assert session.fetch_column(WORK_OBJECTS) == [] == session.fetch_rows(read_example("alert"))
    assert schema() == before


def test_reader_can_dump_without_the_work_tables(server, db, adoption):
    adoption.abandon()
    arguments = "--role=pg_read_all_data", "--exclude-table=*.pgsnowflake_*", db.info.dbname
    assert "COPY app.t " in server.run_program("pg_dump", *arguments)


def test_validation_is_repeated_after_an_old_row_is_corrected(db, connect, adoption):
    db.run("CREATE TABLE app.c (t int REFERENCES app.t)")
    connect("postgres").run("SET session_replication_role = replica; INSERT INTO app.c VALUES (99)")
    db.expect_error("23503", CALL)
    db.run("UPDATE app.c SET t = 1")
    db.run(CALL)
    assert db.fetch_value("SELECT convalidated FROM pg_constraint WHERE conname = 'c_t_fkey'")


def test_call_does_not_keep_the_lock_of_a_job_that_it_cleaned_up(db, adoption):
    adoption.abandon()
    db.run("""ALTER TABLE app.t RENAME TO u; CREATE TABLE app.t (id serial PRIMARY KEY);
              INSERT INTO app.t DEFAULT VALUES; CREATE INDEX ON app.t (pause(id))""")
    with adoption.pause_after_copy():
        db.run("CALL snowflake_adopt_concurrently('app.u', 'id')")
    assert adoption.wait_for_sqlstate() is None and db.fetch_column(WORK_OBJECTS) == []


def test_writers_that_outpace_the_replay_stop_the_call_before_the_swap(db, connect, pool):
    """Each round of the replay waits for a write that is larger than the one before."""
    adoption, writer = Adoption(db, connect, pool), connect()
    insert = "INSERT INTO app.t (id) SELECT max(id) / 1000 * 1000 + 1000 + generate_series(1, %s) FROM app.t"
    with adoption.pause_after_copy():
        adoption.block_phase("replaying")
        writer.run(insert, 300)
    for row_count in range(301, 330):
        wait_until(lambda: adoption.call.done() or db.fetch_value(IS_WAITING, adoption.pid))
        if adoption.call.done():
            break
        writer.run(insert, row_count)
        # The caller is first in the lock's queue, so this lets exactly one round pass.
        db.run(
            "SELECT pg_sleep(0.045), pg_advisory_unlock(hashtext('replaying')), pg_advisory_lock(hashtext('replaying'))"
        )
    adoption.unblock_phase("replaying")
    assert adoption.wait_for_sqlstate() == "55000" and "faster than" in str(adoption.call.exception())
    assert not any("swapping" in notice for notice in adoption.notices) and db.fetch_column(WORK_OBJECTS) == []


def test_long_transaction_delays_the_swap_and_blocks_no_client(db, connect, adoption):
    reader, writer = connect(), connect(options="-c lock_timeout=1")
    reader.run("BEGIN; TABLE app.v")
    with adoption.pause_after_copy():
        shadow = adoption.get_work_table("shadow")
    # The replay continues, and commits.
    for row_count in range(11, 14):
        db.wait_for_pg_sleep(adoption.caller)
        writer.run("INSERT INTO app.t DEFAULT VALUES")
        wait_until(lambda expected=row_count: db.fetch_value(f"SELECT count(*) FROM {shadow}") == expected, 10)
    reader.run("INSERT INTO app.t DEFAULT VALUES; COMMIT")
    adoption.call.result()
    assert db.fetch_column("SELECT id FROM app.t ORDER BY id") == list(range(1, 15))


def test_bulk_write_just_before_the_lock_is_not_replayed_under_it(db, connect, adoption):
    reader = connect()
    reader.run("BEGIN; TABLE app.t")
    with adoption.pause_after_copy():
        adoption.block_phase("replaying")
    db.wait_for_pg_sleep(adoption.caller)
    # The last round before the lock has taken its snapshot, and has only this row.
    db.run("INSERT INTO app.t (id) VALUES (1001)")
    adoption.wait_for_pause()
    reader.run("INSERT INTO app.t (id) SELECT generate_series(2000, 4999); COMMIT")
    adoption.unblock_phase("replaying")
    adoption.call.result()
    assert db.fetch_row("SELECT (SELECT count(*) FROM app.t), is_called FROM swap_call_count") == (3011, False)


@pytest.mark.parametrize(
    "command",
    [
        "ALTER PUBLICATION p ADD TABLE %s",
        "CREATE TRIGGER g BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "ALTER TABLE %s ADD tenant int",
    ],
)
def test_event_trigger_that_changes_new_tables_is_rejected(db, connect, adoption, command):
    connect("postgres").run(f"""CREATE PUBLICATION p;
        CREATE FUNCTION change_table() RETURNS event_trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
        BEGIN
            EXECUTE coalesce((SELECT format('{command}', objid::regclass) FROM pg_event_trigger_ddl_commands()
                JOIN pg_class ON oid = objid WHERE command_tag = 'CREATE TABLE' AND relpersistence = 'p'), '');
        END $$;
        CREATE EVENT TRIGGER e ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION change_table()""")
    assert "was added during the adoption" in db.expect_error("0A000", CALL).message_primary
    assert db.fetch_column(WORK_OBJECTS) == []


def test_check_names_the_procedure_for_a_large_table(db):
    query = "SELECT fix FROM snowflake_adopt_check('t', 'id') WHERE problem ~ 'will be rewritten' AND severity = 'info'"
    db.run("CREATE TABLE t (id serial PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL")
    assert "concurrently" not in db.fetch_value(query)
    db.run("INSERT INTO t (body) VALUES (repeat('a', 11000000))")
    assert "CALL snowflake_adopt_concurrently" in db.fetch_value(query) and "MB of free space" in db.fetch_value(query)


def test_code_of_the_owner_never_runs_as_a_superuser(db, connect, pool):
    adoption = Adoption(db, lambda **options: connect("postgres", **options), pool)
    db.run("""CREATE FUNCTION check_role(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
                  'BEGIN ASSERT current_user = ''alice''; RETURN $1; END';
              CREATE DOMAIN checked AS int CHECK (check_role(VALUE) > 0);
              ALTER TABLE app.t ADD list checked[] DEFAULT '{1}', ADD CHECK (id >= check_role(0)),
                  ADD twice int GENERATED ALWAYS AS (check_role(weight) * check_role(2)) STORED,
                  ADD CHECK (weight > check_role(5) AND list <> '{2}') NOT VALID,
                  ADD EXCLUDE ((weight + check_role(1)) WITH =) INITIALLY DEFERRED;
              CREATE INDEX i ON app.t ((id + check_role(1))); ALTER TABLE app.t CLUSTER ON i;
              CREATE STATISTICS s ON (weight + check_role(1)) FROM app.t;
              CREATE TABLE app.c (t int REFERENCES app.t); CREATE INDEX ON app.c (t) WHERE t > check_role(0);
              CREATE POLICY p ON app.t USING (list <> '{2}'); INSERT INTO app.c VALUES (1)""")
    with adoption.pause_after_copy():
        db.run("UPDATE app.t SET weight = weight + 10")
    adoption.call.result()
    assert db.fetch_value("SELECT sum(twice) FROM app.t") == 310


# Two values of each type.
VALUES = {
    "money": ["'-92233720368547758.08'", "'0.01'"],
    "int[]": ["'[-2:-1][3:3]={{1},{NULL}}'", "'{}'"],
    "text[]": ["ARRAY['NULL', NULL, ' \"\\']", "ARRAY['']"],
    "float8": ["'-0'", "0.1::float8 + 0.2::float8"],
    "float4": ["'NaN'", "'1e-45'"],
    "numeric": ["1.0", "1.00"],
    "interval": ["'-1 day 2 hours'", "'-1 year -1 day -1 hour'"],
    "timestamptz": ["'0044-03-05 12:00 BC'", "'2020-01-02 03:04:05.678901+05:30'"],
    "daterange": ["'[2020-01-02,infinity]'", "'empty'"],
    "json": ['\'{"a":  1, "a": 2}\'', "'null'"],
    "bytea": ["'\\x005c22'", "''"],
    "point": ["'(0.1,1e300)'", "NULL"],
    "regconfig": ["'english'", "'simple'"],
    "app.pair": ["ROW(NULL, NULL)::app.pair", "NULL"],
    "app.mood": ["'sad'", "'glad'"],
}


def test_every_kind_of_write_and_value_is_replayed_exactly(db, connect, adoption):
    columns = ", ".join(f"c{index} {name}" for index, name in enumerate(VALUES))
    rows = ", ".join(f"(2, {', '.join(row)})" for row in zip(*VALUES.values(), strict=True))
    db.run(f"CREATE TABLE app.c (t int REFERENCES app.t, {columns}); INSERT INTO app.c VALUES {rows}, {rows}")
    db.run("ALTER TABLE app.c ADD weight int DEFAULT 5; CREATE INDEX ON app.c (pause(t - 1))")
    if VERSION >= 18:
        db.run("""CREATE EXTENSION btree_gist; ALTER TABLE app.c ADD virtual int GENERATED ALWAYS AS (weight + 1);
                  CREATE TABLE app.spans (t int REFERENCES app.t, s int4range, PRIMARY KEY (t, s WITHOUT OVERLAPS));
                  INSERT INTO app.spans VALUES (1, '[1,3)')""")
    writer = connect("postgres")
    for session in (writer, adoption.caller):
        session.run("""SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET extra_float_digits = -5;
                       SET TimeZone = 'Asia/Kolkata'; SET bytea_output = escape; SET array_nulls = off""")
    # A row's binary form has the type of its key, so the key is separate.
    binary_row = f"record_send(ROW({', '.join(f'c{index}' for index in range(len(VALUES)))}))"
    query = f"""SELECT ROW(t, weight, {binary_row})::text FROM app.c UNION ALL SELECT t::text FROM app.t
                {"UNION ALL SELECT spans::text FROM app.spans" * (VERSION >= 18)} ORDER BY 1"""
    with adoption.pause_after_copy():
        adoption.block_phase("replaying")
        writer.run("INSERT INTO app.t VALUES (1001)")
    adoption.wait_for_pause()
    writer.run("""UPDATE app.c SET t = 3 WHERE ctid < '(0,3)'; INSERT INTO app.c (t) VALUES (4), (4);
        MERGE INTO app.t USING generate_series(9, 12) AS n ON id = n WHEN MATCHED AND n = 9 THEN DELETE
            WHEN MATCHED THEN UPDATE SET logged = 'merged' WHEN NOT MATCHED THEN INSERT VALUES (n);
        INSERT INTO app.t VALUES (5), (13) ON CONFLICT (id) DO UPDATE SET logged = 'conflict';
        SET session_replication_role = replica; DELETE FROM app.t WHERE id = 6""")
    if VERSION >= 18:
        writer.run("UPDATE app.spans SET s = '[2,4)'")
    with writer.cursor().copy("COPY app.t (id) FROM STDIN") as copy:
        copy.write("14\n15\n")
    expected = db.fetch_column(query)
    adoption.unblock_phase("replaying")
    adoption.call.result()
    assert db.fetch_column(query) == expected


def test_keyless_rows_are_found_by_a_hash_of_most_types(db):
    db.run("""CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN code AS varchar(3);
              CREATE TABLE c (a inet, b mood, c code, d int[], e json, unhashable point)""")
    expression = db.fetch_value("SELECT pgsnowflake.format_row_hash('c'::regclass, '')")
    assert "ROW(a, b, c, d, e::pg_catalog.text)" in expression
    db.run(f"INSERT INTO c VALUES ('::1', 'sad', 'a', '{{1}}', '1'); CREATE INDEX ON c ({expression})")


def test_prepared_transactions_and_a_subscriber(cluster_factory, pool):
    server = cluster_factory.create_server({"max_prepared_transactions": 2})
    db = server.connect()
    adoption = Adoption(db, server.connect, pool)
    # It wrote before the trigger existed, so the copy must wait for it.
    db.run("BEGIN; INSERT INTO app.t VALUES (11); PREPARE TRANSACTION 'before'")
    adoption.block_phase("indexing")
    adoption.call = pool.submit(adoption.caller.run, CALL)
    db.wait_for_pg_sleep(adoption.caller)
    db.run("COMMIT PREPARED 'before'")
    adoption.wait_for_pause()
    # A later transaction commits first, so the replay's snapshots list this one as in progress.
    db.run("BEGIN; INSERT INTO app.t VALUES (12); PREPARE TRANSACTION 'during'")
    db.run("INSERT INTO app.t VALUES (13)")
    adoption.unblock_phase("indexing")
    db.wait_for_pg_sleep(adoption.caller)
    db.run("COMMIT PREPARED 'during'")
    adoption.call.result()
    assert db.fetch_column("SELECT id FROM app.t ORDER BY id") == list(range(1, 14))

    subscriber = server.create_database("subscriber")
    subscriber.run(PAUSE_FUNCTION + ";" + TABLE)
    db.run("CREATE PUBLICATION p FOR TABLE app.t")
    subscriber.run(f"""CREATE SUBSCRIPTION s CONNECTION 'host={server.base_directory} dbname=postgres' PUBLICATION p
                       WITH (enabled = false, create_slot = false)""")
    assert "is in a subscription" in subscriber.expect_error("0A000", CALL).message_primary
