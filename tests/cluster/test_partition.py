"""snowflake_partition."""

import pytest

from harness import wait_until
from harness.cluster import VERSION
from harness.manual import read_example
from harness.partitions import fetch_partition_hours

PARTITION_TODAY = "SELECT snowflake_partition('t', now(), now() + '1 hour', '1 day')::text"


@pytest.fixture
def create_partitions(db):
    db.run("CREATE TABLE t (id snowflake_serial PRIMARY KEY) PARTITION BY RANGE (id)")
    return lambda *arguments: db.fetch_column("SELECT snowflake_partition('t', %s, %s, %s)::text", *arguments)


@pytest.mark.parametrize(
    ("step", "end", "expected_suffixes"),
    [
        ("1 year", "2027-02-01", ["2026", "2027"]),
        ("3 months", "2026-07-01", ["2026_01", "2026_04"]),
        ("1 month", "2026-03-01 00:00:00.001", ["2026_02", "2026_03"]),
        ("1 week", "2026-02-17", ["2026_02_09", "2026_02_16"]),
        ("1 day", "2026-02-13", ["2026_02_11", "2026_02_12"]),
        ("6 hours", "2026-02-11 18:00", ["2026_02_11_0600", "2026_02_11_1200"]),
    ],
)
def test_bounds_are_calendar_aligned_and_a_second_call_is_a_no_op(create_partitions, step, end, expected_suffixes):
    assert create_partitions("2026-02-11 10:30", end, step) == [f"t_p{suffix}" for suffix in expected_suffixes]
    assert create_partitions("2026-02-11 11:45", end, step) == []


@pytest.mark.parametrize(
    ("zone", "start", "end", "step", "expected_hours"),
    [
        ("Europe/Berlin", "2026-03-28", "2026-03-31", "1 day", [24, 23, 24]),
        ("Europe/Berlin", "2026-10-24", "2026-10-27", "1 day", [24, 25, 24]),
        ("Europe/Berlin", "2026-03-29 01:00", "2026-03-29 04:00", "30 minutes", [0.5] * 4),
        ("Europe/Berlin", "2026-10-25 02:30+02", "2026-10-25 04:00", "1 hour", [2, 1]),
        ("America/Havana", "2025-11-01", "2025-11-04", "1 day", [24, 25, 24]),  # Midnight itself is repeated.
        ("Australia/Lord_Howe", "2026-04-05 00:00", "2026-04-05 03:00", "1 hour", [1, 1.5, 1]),
        ("America/Santiago", "2026-09-05", "2026-09-08", "1 day", [24, 23, 24]),  # Midnight itself is skipped.
    ],
)
def test_partition_lengths_follow_daylight_saving_time(db, create_partitions, zone, start, end, step, expected_hours):
    db.run(f"SET timezone = '{zone}'")
    create_partitions(start, end, step)
    assert fetch_partition_hours(db) == expected_hours


def test_different_step_fills_only_the_gaps(db, create_partitions):
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT")
    create_partitions("2026-01-07", "2026-01-08", "1 day")
    expected = ["t_p2026_01_05_000000_000", "t_p2026_01_08_000000_000", "t_p2026_01_12"]
    assert create_partitions("2026-01-05", "2026-01-13", "1 week") == expected
    assert fetch_partition_hours(db) == [48, 24, 96, 168]


def test_range_covered_by_a_partition_from_minvalue_is_skipped(db, create_partitions):
    db.run("CREATE TABLE old PARTITION OF t FOR VALUES FROM (MINVALUE) TO (snowflake_min('2026-01-01'))")
    assert create_partitions("2020-01-01", "2026-02-01", "1 month") == ["t_p2026_01"]


def test_long_quoted_names_stay_distinct_and_partitions_have_the_parents_owner(db, connect):
    db.run('CREATE SCHEMA "A b"')
    for suffix in "12":
        table = f'"A b"."Zählung ""%s"" {"ü" * 22}{suffix}"'
        db.run(f"CREATE TABLE {table} (id snowflake_serial) PARTITION BY RANGE (id)")
        query = "SELECT snowflake_partition(%s, now(), now() + '1 day', '1 day')::oid"
        partition_oids = connect("postgres").fetch_column(query, table)
        owners = db.fetch_column("SELECT relowner::regrole::text FROM pg_class WHERE oid = ANY (%s)", partition_oids)
        assert owners == ["alice"] * 2
        db.run(f"INSERT INTO {table} VALUES (snowflake_next())")


def test_concurrent_calls_are_serialized(db, connect, create_partitions, pool):
    db.run("BEGIN")
    assert len(create_partitions("2026-01-01", "2026-01-03", "1 day")) == 2
    other = connect()
    query = "SELECT snowflake_partition('t', '2026-01-01', '2026-01-04', '1 day')::text"
    second = pool.submit(other.fetch_column, query)
    db.wait_for_pg_sleep(other)
    db.run("COMMIT")
    assert second.result() == ["t_p2026_01_03"]


@pytest.mark.parametrize(
    ("sqlstate", "arguments"),
    [
        ("22004", "'t', NULL, now(), '1 day'"),
        ("22023", "'t', now(), now() - interval '1 day', '1 day'"),
        ("22023", "'t', now(), 'infinity', '1 day'"),
        ("22023", "'t', now(), now(), '0'"),
        ("22023", "'t', now(), now(), '-1 month'"),
        ("22023", "'t', now(), now(), '1 month 1 day'"),
        ("22023", "'t', now(), now(), '1 day', time_zone => 'Mars/Olympus'"),
        ("3F000", "'t', now(), now(), '1 day', schema_name => 'missing'"),
        ("54000", "'t', now(), now() + '50 years', '1 minute'"),
        ("54000", "'t', now(), now() + '3 years', '1 day'"),
        ("42809", "'pg_class', now(), now(), '1 day'"),
    ],
)
def test_invalid_arguments_are_rejected(db, create_partitions, sqlstate, arguments):
    db.expect_error(sqlstate, f"SELECT snowflake_partition({arguments})")


@pytest.mark.skipif(VERSION >= 19, reason="PostgreSQL 19 keeps the setting on")
def test_partitioning_works_with_standard_conforming_strings_off(db, create_partitions):
    db.run("SET standard_conforming_strings = off")
    assert create_partitions("2026-01-01", "2026-01-02", "1 day") == ["t_p2026_01_01"]
    assert create_partitions("2026-01-01", "2026-01-03", "1 day") == ["t_p2026_01_02"]


def test_colliding_name_gets_a_numeric_suffix(db, create_partitions):
    db.run("CREATE TABLE t_p2026_01_01_1000 (); CREATE DOMAIN t_p2026_01_01_1000_2 AS int")
    assert create_partitions("2026-01-01 10:00", "2026-01-01 11:00", "1 hour") == ["t_p2026_01_01_1000_3"]


def test_detached_partition_with_a_max_length_name_is_recreated_with_a_suffix(db):
    table = "t" * 39
    db.run(f"""CREATE TABLE {table} (id snowflake_serial) PARTITION BY RANGE (id);
               CREATE TABLE old PARTITION OF {table} FOR VALUES FROM (0) TO (snowflake_min('2026-01-10'))""")
    query = f"SELECT snowflake_partition('{table}', '2026-01-01', '2026-02-01', '1 month')::text"
    first = db.fetch_value(query)
    db.run(f"ALTER TABLE {table} DETACH PARTITION {first}")
    assert (len(first), db.fetch_value(query)) == (62, first[:61] + "_2")


@pytest.mark.parametrize("style", ["SQL, DMY", "Postgres", "German"])
def test_partitioning_works_with_any_date_style(db, create_partitions, style):
    db.run(f"SET DateStyle = '{style}'; SET timezone = 'Asia/Kolkata'")
    assert create_partitions("2026-01-02", "2026-01-03", "1 day") == ["t_p2026_01_02"]


@pytest.mark.parametrize("caller", ["alice", "postgres"])
def test_partition_is_identical_to_one_from_create_table_partition_of(db, connect, schema, caller):
    db.run("""
        CREATE TABLE owners (id int PRIMARY KEY);
        CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
        CREATE TABLE t (gone int, id bigint PRIMARY KEY DEFAULT snowflake_next(), owner int NOT NULL REFERENCES owners,
            n int GENERATED ALWAYS AS IDENTITY,
            body text COMPRESSION pglz COLLATE "POSIX" DEFAULT 'x' CHECK (body <> ''),
            size int GENERATED ALWAYS AS (length(body)) STORED) PARTITION BY RANGE (id);
        ALTER TABLE t DROP gone, ALTER body SET STORAGE MAIN; CREATE INDEX ON t (lower(body)) WITH (fillfactor = 50);
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION nothing();
        CREATE TABLE notes (t bigint REFERENCES t)""")
    name = connect(caller).fetch_value("SELECT snowflake_partition('t', '2026-01-01', '2026-01-02', '1 day')::text")
    catalog = f"""SELECT ARRAY(SELECT (attname, attislocal, attinhcount, attidentity)::text FROM pg_attribute
                      WHERE attrelid = '{name}'::regclass AND attnum > 0 ORDER BY 1),
                  ARRAY(SELECT (conname, conislocal, coninhcount)::text FROM pg_constraint
                      WHERE '{name}'::regclass IN (conrelid, confrelid) ORDER BY 1),
                  (SELECT count(*) FROM pg_trigger WHERE tgrelid = '{name}'::regclass)"""
    db.run(f"COMMENT ON TABLE {name} IS NULL")
    definition = schema(), db.fetch_row(catalog)
    bound = db.fetch_value("SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = %s::regclass", name)
    db.run(f"ALTER TABLE t DETACH PARTITION {name}; DROP TABLE {name}; CREATE TABLE {name} PARTITION OF t {bound}")
    assert (schema(), db.fetch_row(catalog)) == definition


def test_partition_inherits_the_tablespace(cluster_factory):
    db = cluster_factory.create_server({"allow_in_place_tablespaces": "on"}).connect()
    db.run("CREATE TABLESPACE far LOCATION ''")
    db.run("CREATE TABLE t (id snowflake_serial) PARTITION BY RANGE (id) TABLESPACE far")
    partition_name = db.fetch_column(PARTITION_TODAY)[0]
    assert db.fetch_value("SELECT tablespace FROM pg_tables WHERE tablename = %s", partition_name) == "far"


@pytest.mark.parametrize("identity", ["FULL", "NOTHING", "USING INDEX by_code"])
def test_partition_inherits_the_replica_identity(db, connect, identity):
    db.run(f"""CREATE TABLE t (id snowflake_serial NOT NULL, code int NOT NULL) PARTITION BY RANGE (id);
               CREATE UNIQUE INDEX ON t (id); CREATE UNIQUE INDEX by_code ON t (code, id);
               ALTER TABLE t REPLICA IDENTITY {identity}""")
    child = db.fetch_column(PARTITION_TODAY)[0]
    setting = """SELECT relreplident, (SELECT indkey::text FROM pg_index WHERE indrelid = oid AND indisreplident)
                 FROM pg_class WHERE oid = %s::regclass"""
    assert db.fetch_row(setting, child) == db.fetch_row(setting, "t")


def test_partitioning_uses_the_layout_of_the_column(db):
    db.run("CREATE TABLE t (id bigint DEFAULT snowflake_next('js53')) PARTITION BY RANGE (id)")
    error = db.expect_error("22023", "SELECT snowflake_partition('t', now(), now() + '1 hour', '1 day', 'default')")
    assert "js53" in error.message_primary
    db.run(f"{PARTITION_TODAY}; INSERT INTO t DEFAULT VALUES")
    db.run("ALTER TABLE t ALTER id SET DEFAULT snowflake_next(current_setting('app.layout')::snowflake_layout)")
    db.expect_error("55000", PARTITION_TODAY)


@pytest.mark.parametrize(
    "default", ["PARTITION OF t DEFAULT", "PARTITION OF t DEFAULT PARTITION BY HASH (id); {below}"]
)
def test_rows_move_out_of_the_default_partition_without_firing_triggers(db, default):
    below = "CREATE TABLE below PARTITION OF rest FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
    db.run(f"""
        CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1);
        CREATE TABLE t (id snowflake_serial PRIMARY KEY, owner int DEFAULT 1 REFERENCES owners INITIALLY DEFERRED,
            n int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (owner * 2) STORED)
            PARTITION BY RANGE (id);
        CREATE TABLE rest {default.format(below=below)}; CREATE TABLE notes (t bigint REFERENCES t INITIALLY DEFERRED);
        INSERT INTO t (id) VALUES (1), (snowflake_min('2026-01-01')), (snowflake_min('2026-01-04') - 1),
            (snowflake_min('2026-01-04'))""")
    db.run("""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
        CREATE TRIGGER g AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fail();
        CREATE TRIGGER s AFTER DELETE ON rest EXECUTE FUNCTION fail(); ALTER TABLE rest ENABLE ALWAYS TRIGGER s;
        ALTER TABLE rest ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    rows = db.fetch_rows("SELECT * FROM t ORDER BY id")
    db.run("""ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
              SELECT snowflake_partition('t', '2026-01-01', '2026-01-04', '1 day');
              ALTER TABLE t DISABLE ROW LEVEL SECURITY""")
    assert db.fetch_rows("SELECT * FROM t ORDER BY id") == rows
    partition_names = db.fetch_column("SELECT tableoid::regclass::text FROM t ORDER BY id")
    assert partition_names[1:3] == ["t_p2026_01_01", "t_p2026_01_03"]
    trigger_states = db.fetch_rows("SELECT tgname, tgenabled FROM pg_trigger WHERE length(tgname) = 1")
    assert set(trigger_states) == {("g", "O"), ("s", "A")}
    assert db.fetch_column("TABLE rest") == []
    assert db.fetch_column("SELECT relname FROM pg_class WHERE relname ~ 'moving'") == []
    assert db.fetch_column("SELECT conname FROM pg_constraint WHERE conname ~ 'range_check'") == []


@pytest.mark.parametrize(
    "blocker",
    [
        "CREATE TABLE c (t bigint REFERENCES t ON DELETE CASCADE); INSERT INTO c TABLE t",
        "CREATE TABLE c (t bigint REFERENCES rest ON DELETE SET NULL); INSERT INTO c TABLE t",
        "CREATE TABLE c (t bigint REFERENCES t); INSERT INTO c TABLE t",
        "CREATE TABLE c (t bigint REFERENCES t INITIALLY DEFERRED); INSERT INTO c TABLE t",
        "CREATE TABLE c AS TABLE t; CREATE RULE r AS ON DELETE TO t DO ALSO DELETE FROM c",
        "CREATE TABLE c AS TABLE t; CREATE PUBLICATION p FOR TABLE t",
        "CREATE TABLE c AS TABLE t; CREATE PUBLICATION p FOR TABLE rest WITH (publish_via_partition_root)",
        "SELECT * INTO c FROM t; CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root, publish = insert)",
        "CREATE TABLE c AS TABLE t; ALTER TABLE t ADD CHECK (id < 0) NOT VALID",
    ],
)
def test_row_move_with_side_effects_is_rejected(db, create_partitions, schema, blocker):
    db.run(f"CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t DEFAULT VALUES; {blocker}")
    before = schema()
    assert "default partition public.rest" in db.expect_error("55000", PARTITION_TODAY).message_primary
    assert schema() == before and db.fetch_column("TABLE c") == db.fetch_column("TABLE rest") != []
    assert create_partitions("2026-01-01", "2026-01-02", "1 day") == ["t_p2026_01_01"]


@pytest.mark.parametrize("members", ["TABLE t", "ALL TABLES"])
def test_subscriber_keeps_rows_that_move_between_partitions(cluster_factory, members):
    publisher = cluster_factory.create_server({"wal_level": "logical"})
    subscriber = cluster_factory.create_server().connect()
    db = publisher.connect()
    db.run(f"""CREATE TABLE t (id snowflake_serial PRIMARY KEY) PARTITION BY RANGE (id);
               CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t DEFAULT VALUES;
               CREATE PUBLICATION p FOR {members} WITH (publish_via_partition_root)""")
    subscriber.run("CREATE TABLE t (id bigint PRIMARY KEY)")
    subscriber.run(f"CREATE SUBSCRIPTION s CONNECTION 'host={publisher.base_directory} dbname=postgres' PUBLICATION p")
    wait_until(lambda: subscriber.fetch_value("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
    db.run(PARTITION_TODAY)
    last_id = db.fetch_value("INSERT INTO t DEFAULT VALUES RETURNING id")
    wait_until(lambda: last_id in subscriber.fetch_column("TABLE t"))
    assert subscriber.fetch_column("TABLE t ORDER BY id") == db.fetch_column("TABLE t ORDER BY id")


def test_default_partition_is_scanned_once(db, create_partitions):
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t SELECT generate_series(1, 10000); ANALYZE t")
    tuple_count_query = "SELECT pg_stat_get_xact_tuples_returned('rest'::regclass)"
    db.run("BEGIN")
    before = db.fetch_value(tuple_count_query)
    assert len(create_partitions("2026-01-01", "2026-01-21", "1 day")) == 20
    assert db.fetch_value(tuple_count_query) - before == 10000


def test_self_referencing_rows_are_moved_as_the_table_owner(db, connect):
    db.run("""
        CREATE FUNCTION mine(bigint) RETURNS boolean IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN user = ''alice''; END';
        CREATE TABLE t (id snowflake_serial PRIMARY KEY CHECK (mine(id)), next bigint REFERENCES t INITIALLY DEFERRED)
            PARTITION BY RANGE (id);
        CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (snowflake_min('2026-01-01'), snowflake_min('2026-01-02')),
            (snowflake_min('2026-01-02'), NULL)""")
    connect("postgres").run("SELECT snowflake_partition('t', '2026-01-01', '2026-01-03', '1 day')")
    assert db.fetch_row("SELECT count(DISTINCT tableoid), (SELECT count(*) FROM rest) FROM t") == (2, 0)


def test_rows_move_if_the_default_partition_has_another_owner_or_is_temporary(db, connect, create_partitions):
    connect("postgres").run("CREATE TABLE rest PARTITION OF t DEFAULT")
    db.run("INSERT INTO t VALUES (snowflake_min('2026-01-02'))")
    assert len(create_partitions("2026-01-01", "2026-01-03", "1 day")) == 2 and db.fetch_column("TABLE t_p2026_01_02")
    db.run("""CREATE TEMP TABLE t (id snowflake_serial) PARTITION BY RANGE (id);
              CREATE TEMP TABLE rest PARTITION OF t DEFAULT; INSERT INTO t DEFAULT VALUES""")
    assert db.fetch_column(PARTITION_TODAY) and db.fetch_column("TABLE rest") == []


def test_subquery_on_the_table_is_rejected_with_a_hint(db, create_partitions):
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (snowflake_min('2026-01-01'))")
    oldest = "(SELECT snowflake_time(min(id)) FROM t)"
    error = db.expect_error("55006", f"SELECT snowflake_partition('t', {oldest}, '2026-01-03', '1 day')")
    assert "earlier statement" in error.message_hint
    assert len(create_partitions(db.fetch_value(f"SELECT {oldest}"), "2026-01-03", "1 day")) == 2
    error = db.expect_error("55006", f"SELECT snowflake_expire('t', {oldest} + '1 day')")
    assert "earlier statement" in error.message_hint


def test_later_partitions_follow_the_schema_of_the_latest(db, create_partitions):
    db.run("""CREATE SCHEMA "A b"; CREATE TABLE last PARTITION OF t
              FOR VALUES FROM (snowflake_min('2040-01-01')) TO (MAXVALUE)""")
    assert create_partitions("2026-01-01", "2026-01-02", "1 day") == ["t_p2026_01_01"]
    query = "SELECT snowflake_partition('t', '2026-01-01', '2026-01-03', '1 day', schema_name => 'A b')::text"
    assert db.fetch_column(query) == ['"A b".t_p2026_01_02']
    db.run('ALTER SCHEMA "A b" RENAME TO parts')
    assert create_partitions("2026-01-01", "2026-01-04", "1 day") == ["parts.t_p2026_01_03"]


@pytest.mark.parametrize("is_forced", [False, True])
def test_new_partition_hides_the_rows_that_a_policy_of_an_ancestor_hides(db, connect, server, is_forced):
    db.run(f"""
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob;
        CREATE TABLE root (id bigint DEFAULT snowflake_next(), tenant int, PRIMARY KEY (id, tenant))
            PARTITION BY LIST (tenant);
        CREATE TABLE t PARTITION OF root DEFAULT PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT;
        INSERT INTO root (tenant) VALUES (1), (2); CREATE POLICY own ON root USING (tenant = 1);
        ALTER TABLE root ENABLE ROW LEVEL SECURITY {", FORCE ROW LEVEL SECURITY" * is_forced}""")
    name = db.fetch_value("SELECT snowflake_partition('t', now() - interval '1 hour', now(), '100 years')::text")
    bob = connect("bob")
    assert bob.fetch_column("SELECT tenant FROM root") == [1]
    # The error must not depend on whether a row matches, or on a lock that a role other than the owner holds.
    bob.expect_error("42501", f"SELECT FROM {name} WHERE id = 0")
    bob.expect_error("42501", f"LOCK {name}; TABLE {name}")
    bob.expect_error("42501", f"INSERT INTO {name} (tenant) VALUES (2)")
    if is_forced:
        db.expect_error("42501", f"TABLE {name}")
    else:
        assert len(db.fetch_rows(f"TABLE {name}")) == 2

    db.run("""CREATE TABLE c (id bigint, tenant int, FOREIGN KEY (id, tenant) REFERENCES root);
              INSERT INTO c SELECT * FROM t WHERE tenant = 2""")
    db.expect_error("23503", "DELETE FROM t")
    assert f"ALTER TABLE public.{name} ENABLE ROW LEVEL SECURITY" in server.run_program("pg_dump", db.info.dbname)
    for (statement,) in db.fetch_rows(read_example("protect-partitions").replace("events", "root")):
        db.run(statement)
    bob.expect_error("42501", "TABLE t")


def test_foreign_key_checks_see_all_rows_of_a_partition_with_forced_row_security(db):
    db.run("""
        CREATE TABLE t (id snowflake_serial PRIMARY KEY, tenant int) PARTITION BY RANGE (id);
        CREATE TABLE tenants (id int PRIMARY KEY); CREATE TABLE c (id bigint REFERENCES t);
        CREATE POLICY insert_only ON t FOR INSERT WITH CHECK (true);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        SELECT snowflake_partition('t', '2026-01-01', '2026-01-02', '1 year');
        INSERT INTO t VALUES (snowflake_min('2026-01-01'), 1); INSERT INTO c VALUES (snowflake_min('2026-01-01'))""")
    add_foreign_key = "ALTER TABLE t ADD FOREIGN KEY (tenant) REFERENCES tenants"
    db.expect_error("23503", add_foreign_key)
    db.expect_error("23503", "ALTER TABLE t DETACH PARTITION t_p2026")
    db.run(f"INSERT INTO tenants VALUES (1); {add_foreign_key}")
    db.expect_error("42501", "TABLE t_p2026")
