"""The role and the search_path with which the DDL operations run users' code, and how its errors propagate."""

import threading

import pytest

from harness import VERSION
from harness.cluster import run_pg_config

ADOPT = "SELECT snowflake_adopt('t', 'id')"
DRY_RUN = "SELECT snowflake_adopt('t', 'id', dry_run => true)"
CHECK = "SELECT * FROM snowflake_adopt_check('t', 'id')"
PARTITION = "SELECT snowflake_partition('p', '2026-01-01', '2026-01-03', '1 day')"
EXPIRE = "SELECT snowflake_expire('p', '2026-01-02', keep_table => true)"
PARTITIONED_TABLE = """
    CREATE TABLE p (id snowflake_serial PRIMARY KEY, body text) PARTITION BY RANGE (id);
    CREATE TABLE rest PARTITION OF p DEFAULT; INSERT INTO p VALUES (snowflake_min('2026-01-01'), 'moved')"""
COUNT_FOREIGN_CALLS = """
    CREATE FUNCTION lim() RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN IF user <> 'alice' THEN PERFORM nextval('public.foreign_calls'); END IF; RETURN 0; END $$;
    CREATE SEQUENCE foreign_calls"""


def create_event_trigger(connect, body):
    connect("postgres").run(f"""
        CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE name text; BEGIN {body} END $$;
        CREATE EVENT TRIGGER on_ddl ON ddl_command_end EXECUTE FUNCTION on_ddl()""")


@pytest.mark.parametrize("path", ["public", "''"])
def test_recreated_objects_do_not_resolve_to_a_closer_overload(db, connect, path):
    db.run("""
        CREATE EXTENSION citext; GRANT CREATE ON SCHEMA public TO bob;
        CREATE TABLE t (id serial, email citext DEFAULT 'A@x', tags text[] DEFAULT '{secret}');
        CREATE POLICY p ON t USING (id > 0 AND email IS NOT DISTINCT FROM 'a@x' AND cardinality(tags) = 0);
        CREATE VIEW v AS SELECT id, cardinality(tags) FROM t WHERE email = 'a@x';
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO bob; INSERT INTO t DEFAULT VALUES""")
    bob = connect("bob")
    bob.run("CREATE FUNCTION public.cardinality(text[]) RETURNS int RETURN 0")
    db.run(f"SET search_path = {path}; SELECT public.snowflake_adopt('public.t', 'id')")
    assert db.fetch_rows("TABLE public.v") == [(1, 1)] and bob.fetch_rows("TABLE t") == []


@pytest.mark.parametrize(
    ("call", "overload"),
    [("generate_series(1, id)", "generate_series(integer,bigint)"), ("twice(id)", "twice(bigint)")],
    ids=["built-in", "user-defined"],
)
def test_another_roles_overload_for_bigint_is_rejected_before_it_runs(db, connect, schema, call, overload):
    db.run(f"""GRANT CREATE ON SCHEMA public TO bob; CREATE FUNCTION twice(int) RETURNS int RETURN $1 * 2;
               CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES;
               CREATE MATERIALIZED VIEW m AS SELECT {call} AS n FROM t""")
    connect("bob").run(f"CREATE FUNCTION {overload} RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE ''ran''; END'")
    # Without an event trigger, the schema public would not be searched for a built-in name.
    create_event_trigger(connect, "NULL;")
    before = schema()
    assert f"would use function public.{overload}" in db.expect_error("55000", ADOPT).message_primary
    assert schema() == before


def test_the_owners_overload_for_bigint_is_used(db):
    db.run("""CREATE FUNCTION twice(int) RETURNS bigint RETURN $1 * 2; CREATE TABLE t (id serial);
              CREATE VIEW v AS SELECT twice(id) FROM t; CREATE FUNCTION twice(bigint) RETURNS bigint RETURN $1 * 2""")
    db.run(f"{ADOPT}; INSERT INTO t VALUES (5e9)")
    assert db.fetch_column("TABLE v") == [10_000_000_000]


@pytest.mark.parametrize(
    ("definition", "operation"),
    [
        *(("CREATE TABLE t (id serial CHECK (id > lim()))", operation) for operation in (CHECK, DRY_RUN, ADOPT)),
        (
            "CREATE TABLE t (id bigserial PRIMARY KEY);"
            " CREATE TABLE r (t bigint REFERENCES t CHECK (t > 0), k int) PARTITION BY LIST ((k + lim()));"
            " CREATE TABLE r1 PARTITION OF r (CHECK (t > 1)) FOR VALUES IN (1)",
            ADOPT,
        ),
        ("CREATE TABLE t (id serial); CREATE INDEX ON t ((id + lim()))", ADOPT),
        (
            "CREATE TABLE t (id serial CHECK (query_to_xml('SELECT public.lim()', true, true, id::text) IS NOT NULL))",
            ADOPT,
        ),
        (
            "CREATE DOMAIN d AS int CHECK (VALUE > lim()); CREATE TABLE t (id serial);"
            " CREATE VIEW v AS SELECT id, '{1}'::d[] FROM t",
            ADOPT,
        ),
        ("CREATE TABLE t (id snowflake_serial CHECK (id > lim()))", "SELECT snowflake_revert('t', 'id')"),
        (
            "CREATE TABLE t (id bigint DEFAULT snowflake_next() CHECK (id > lim()))",
            "SELECT snowflake_revert('t', 'id')",
        ),
        (f"CREATE TABLE t (); {PARTITIONED_TABLE}; ALTER TABLE p ADD CHECK (id > lim())", PARTITION),
        (
            f"{PARTITIONED_TABLE}; {PARTITION}; CREATE TABLE t (p bigint REFERENCES p);"
            " CREATE INDEX ON t ((p + lim()))",
            EXPIRE,
        ),
    ],
)
def test_a_tables_functions_run_as_its_owner_when_a_superuser_calls(db, connect, definition, operation):
    if "query_to_xml" in definition and "libxml" not in run_pg_config("--configure") + run_pg_config("--libs"):
        pytest.skip("the server was built without libxml")
    db.run(f"{COUNT_FOREIGN_CALLS}; {definition}; INSERT INTO t DEFAULT VALUES")
    connect("postgres").run(operation)
    assert not db.fetch_value("SELECT is_called FROM foreign_calls")


@pytest.mark.parametrize(
    ("setup", "problem"),
    [
        ("CREATE TABLE child () INHERITS (t)", "does not own public.child"),
        ("ALTER TABLE t SET SCHEMA closed", "may not use schema closed"),
        (
            "CREATE DOMAIN d AS int; CREATE VIEW v AS SELECT id, '{}'::d[] FROM t; ALTER VIEW v OWNER TO bob",
            "bob may not create in its schema",
        ),
        ("CREATE TABLE c (t int REFERENCES t); ALTER TABLE c OWNER TO bob", "may not reference public.t"),
    ],
)
def test_the_check_names_a_privilege_that_the_owner_lacks(db, connect, setup, problem):
    db.run("CREATE TABLE t (id int PRIMARY KEY CHECK (id > extract(day FROM now()) * 0))")
    table, admin = db.fetch_value("SELECT 't'::regclass::oid"), connect("postgres")
    admin.run(f"CREATE SCHEMA closed; {setup}")
    assert problem in admin.expect_error("42501", "SELECT snowflake_adopt(%s::oid, 'id')", table).message_primary


def test_a_superuser_widens_the_table_of_an_owner_who_cannot_run_ddl(db, connect):
    admin = connect("postgres")
    admin.run("""CREATE TABLE ddl_log (tag text); CREATE DOMAIN d AS text; CREATE TABLE t (id serial CHECK (id > 0));
                 CREATE VIEW v AS SELECT id, 'a'::d FROM t; ALTER TABLE t OWNER TO bob; ALTER VIEW v OWNER TO bob""")
    create_event_trigger(connect, "INSERT INTO public.ddl_log VALUES (tg_tag);")
    assert admin.fetch_column(ADOPT)


def test_the_check_compiles_a_view_that_is_recreated_as_its_owner(db, connect):
    db.run("CREATE DOMAIN d AS int; CREATE TABLE t (id serial); CREATE VIEW v AS SELECT chr(id), '{}'::d[] FROM t")
    assert "view public.v does not work" in connect("postgres").expect_error("42883", ADOPT).message_primary


@pytest.mark.parametrize("is_usable", [True, False])
def test_a_view_that_is_recreated_as_its_owner_reads_the_same_table(db, connect, is_usable):
    db.run("""CREATE DOMAIN d AS int; CREATE TABLE t (id serial); CREATE SCHEMA alice; CREATE SCHEMA later;
              CREATE TABLE alice.t (id int); CREATE TABLE alice.u (n int); CREATE TABLE later.u (n int)""")
    admin = connect("postgres")
    admin.run(f"""CREATE SCHEMA first; GRANT {"USAGE" if is_usable else "CREATE"} ON SCHEMA first TO alice;
                  CREATE TABLE first.u (n int); SET search_path = "$user", public, first, later;
                  CREATE VIEW v AS SELECT id, n, '{{}}'::d[] FROM t, u; ALTER VIEW v OWNER TO alice""")
    create_event_trigger(connect, "NULL;")
    if is_usable:
        admin.run(ADOPT)
    else:
        admin.expect_error("55000", ADOPT)
    tables = "SELECT table_schema || '.' || table_name FROM information_schema.view_table_usage WHERE view_name = 'v'"
    assert sorted(admin.fetch_column(tables)) == ["first.u", "public.t"]


def test_a_constraint_that_runs_as_the_owner_searches_the_callers_own_schema(db, connect):
    admin = connect("postgres")
    admin.run("""
        CREATE SCHEMA postgres; GRANT USAGE ON SCHEMA postgres TO alice;
        CREATE FUNCTION postgres.zero() RETURNS int RETURN 0;
        CREATE FUNCTION public.is_positive(bigint) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN $1 > zero(); END';
        CREATE TABLE public.t (id serial CHECK (is_positive(id))); INSERT INTO t DEFAULT VALUES;
        ALTER TABLE t OWNER TO alice""")
    assert admin.fetch_column(ADOPT)


def test_no_statement_runs_until_a_lock_that_became_necessary_is_free(db, connect, pool):
    db.run("CREATE TABLE t (id serial PRIMARY KEY); CREATE SEQUENCE statement_count")
    create_event_trigger(connect, "PERFORM nextval('public.statement_count');")
    reader, caller, count = connect(), connect(), "SELECT last_value FROM statement_count"
    reader.run("BEGIN; TABLE t")
    call = pool.submit(caller.expect_error, "55P03", f"SET lock_timeout = '2 s'; {ADOPT}")
    db.wait_for_pg_sleep(caller)
    db.run("CREATE TABLE late (t int REFERENCES t)")
    db.run("BEGIN; TABLE late")
    before = db.fetch_value(count)
    reader.run("COMMIT")
    assert "public.late" in call.result().message_primary and db.fetch_value(count) == before


def test_a_read_only_transaction_is_rejected_without_waiting(db, connect):
    db.run(PARTITIONED_TABLE)
    connect().run("BEGIN; TABLE p")
    db.expect_error("25006", f"BEGIN READ ONLY; {PARTITION}")


def test_a_blocked_call_does_not_scan_the_default_partition_repeatedly(db, connect):
    db.run("CREATE TABLE p (id snowflake_serial) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF p DEFAULT")
    db.run("BEGIN; SET LOCAL lock_timeout = '1 s'; SAVEPOINT blocked")
    connect().run("BEGIN; TABLE p")
    scan_count = "SELECT pg_stat_get_xact_numscans('rest'::regclass)"
    before = db.fetch_value(scan_count)
    db.expect_error("55P03", PARTITION)
    db.run("ROLLBACK TO blocked")
    assert db.fetch_value(scan_count) - before == 1


@pytest.mark.skipif(VERSION < 18, reason="a NOT NULL constraint cannot be NOT VALID")
def test_a_move_that_a_not_valid_not_null_constraint_rejects_is_reported(db):
    db.run(f"{PARTITIONED_TABLE}; UPDATE p SET body = NULL; ALTER TABLE p ADD NOT NULL body NOT VALID")
    assert "default partition" in db.expect_error("55000", PARTITION).message_primary


def test_a_superuser_adds_partitions_for_an_owner_who_cannot_create_tables(db, connect):
    admin = connect("postgres")
    admin.run("""CREATE TABLE p (id snowflake_serial PRIMARY KEY, n int CHECK (n > 0)) PARTITION BY RANGE (id);
                 ALTER TABLE p OWNER TO bob""")
    assert len(admin.fetch_column(PARTITION)) == 2


@pytest.mark.parametrize(
    "operation", [ADOPT, PARTITION, f"{PARTITION}; {EXPIRE}", f"{ADOPT}; SELECT snowflake_revert('t', 'id')"]
)
def test_an_event_trigger_gets_the_callers_search_path(db, connect, operation):
    db.run(f"""
        CREATE SCHEMA app; CREATE TABLE app.ddl_log (path text); {PARTITIONED_TABLE};
        CREATE TABLE t (id serial PRIMARY KEY); CREATE VIEW v AS TABLE t; CREATE POLICY p ON t USING (id > 0);
        CREATE TABLE c (t int REFERENCES t, n int) PARTITION BY HASH (n); CREATE INDEX ON c (t);
        CREATE TABLE c0 PARTITION OF c FOR VALUES WITH (MODULUS 1, REMAINDER 0); ALTER INDEX c0_t_idx RENAME TO renamed;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO bob""")
    create_event_trigger(connect, "INSERT INTO ddl_log VALUES (current_setting('search_path'));")
    db.run(f"SET search_path = app, public; SET lock_timeout = '5 s'; {operation}")
    assert db.fetch_column("SELECT DISTINCT path FROM ddl_log") == ["app, public"]


def test_the_check_compiles_views_when_an_event_trigger_logs_ddl(db, connect):
    db.run("CREATE TABLE ddl_log (tag text); CREATE TABLE t (id serial); CREATE VIEW v AS SELECT chr(id) FROM t")
    create_event_trigger(connect, "INSERT INTO ddl_log VALUES (tg_tag);")
    assert db.fetch_column("SELECT object FROM snowflake_adopt_check('t', 'id') WHERE severity = 'error'") == [
        "view public.v"
    ]


def test_rows_move_when_a_constraint_calls_an_unqualified_function(db):
    db.run(f"""
        CREATE FUNCTION inner_check(text) RETURNS boolean IMMUTABLE RETURN $1 <> '';
        CREATE FUNCTION outer_check(text) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT inner_check($1)';
        {PARTITIONED_TABLE}; ALTER TABLE p ADD CHECK (outer_check(body)); {PARTITION}""")
    assert db.fetch_column("SELECT body FROM p_p2026_01_01") == ["moved"]


def test_rows_move_when_an_event_trigger_publishes_each_new_table(db, connect):
    db.run(f"{PARTITIONED_TABLE}; CREATE PUBLICATION everything")
    create_event_trigger(
        connect,
        """FOR name IN SELECT object_identity FROM pg_event_trigger_ddl_commands() WHERE command_tag = 'CREATE TABLE'
           LOOP EXECUTE 'ALTER PUBLICATION everything ADD TABLE ' || name; END LOOP;""",
    )
    db.run(PARTITION)
    assert db.fetch_column("SELECT body FROM p_p2026_01_01") == ["moved"]


def test_moved_rows_that_exceed_work_mem_keep_their_toasted_values(db):
    db.run(f"""{PARTITIONED_TABLE}; ALTER TABLE p ALTER body SET STORAGE EXTERNAL; SET work_mem = 64;
               INSERT INTO p SELECT snowflake_min('2026-01-02') + n, repeat(md5(n::text), 300)
               FROM generate_series(1, 500) n""")
    digest = "SELECT md5(string_agg(body, '' ORDER BY id)) FROM p"
    before = db.fetch_value(digest)
    assert db.collect_warnings(PARTITION) == []
    assert db.fetch_value(digest) == before and db.fetch_rows("TABLE rest") == []


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1"])
@pytest.mark.parametrize("sqlstate", ["U0001", "XX000", "42P01"])
def test_an_error_in_user_code_reaches_the_caller_unchanged(cluster_factory, encoding, sqlstate):
    server = cluster_factory.create_server()
    server.psql(f"CREATE DATABASE encoded TEMPLATE template0 ENCODING '{encoding}'")
    db = server.connect("encoded")
    db.run(f"""
        CREATE EXTENSION pg_snowflake; {PARTITIONED_TABLE}; ALTER TABLE p RENAME TO café;
        CREATE FUNCTION fail(text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            RAISE 'tuple concurrently in café' USING ERRCODE = '{sqlstate}', CONSTRAINT = 'crème', HINT = 'thé'; END $$;
        ALTER TABLE café ADD CHECK (fail(body)) NOT VALID""")
    error = db.expect_error(sqlstate, PARTITION.replace("'p'", "'café'"))
    assert (error.message_primary, error.constraint_name, error.message_hint) == (
        "tuple concurrently in café",
        "crème",
        "thé",
    )
    assert "function fail(text)" in error.context and "café" in error.context


def test_a_hidden_temporary_table_is_not_confused_with_another(db):
    for kind in ("", "TEMP"):
        db.run(f"CREATE {kind} TABLE p (id snowflake_serial) PARTITION BY RANGE (id); {PARTITION}")
    db.expect_error("55000", "SET search_path = public, pg_temp; SELECT snowflake_expire('pg_temp.p', '2026-01-03')")


def test_concurrent_expiry_and_partitioning_are_serialized(db, connect, pool):
    db.run("CREATE TABLE p (id snowflake_serial) PARTITION BY RANGE (id)")
    is_done = threading.Event()

    def expire_until_done(session):
        dropped = []
        while not is_done.is_set():
            dropped += session.fetch_column("SELECT snowflake_expire('p', '2026-02-01')")
        return dropped

    loops = [pool.submit(expire_until_done, connect()) for _ in range(2)]
    try:
        created = [name for _ in range(40) for name in db.fetch_column(PARTITION)]
    finally:
        is_done.set()
    dropped = [name for loop in loops for name in loop.result()]
    assert len(dropped + db.fetch_column("SELECT snowflake_expire('p', '2026-02-01')")) == len(created) > 0
