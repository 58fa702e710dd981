"""snowflake_list_columns, and the ranges of the types that it compares."""

import pytest

from harness.manual import read_example

MAX_BIGINT = 2**63 - 1


def test_can_store_id_accepts_exactly_the_range_of_each_type(db):
    db.run("""CREATE FUNCTION fail(anyelement) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END';
              CREATE DOMAIN code AS varchar(4) CHECK (fail(VALUE)); CREATE DOMAIN codes AS code[];
              CREATE DOMAIN amounts AS numeric(5, 2)[]""")
    expected_ranges = {
        "smallint": (-(2**15), 2**15 - 1),
        "integer[]": (-(2**31), 2**31 - 1),
        "real": (-(2**24), 2**24),
        "double precision": (-(2**53), 2**53),
        "numeric(18)": (1 - 10**18, 10**18 - 1),
        "numeric(20, 4)[]": (1 - 10**16, 10**16 - 1),
        "numeric(30, -1)": (0, 0),
        "numeric(2, 5)": (0, 0),
        "char(1)": (0, 9),
        "varchar(19)": (1 - 10**18, MAX_BIGINT),
        "codes": (-999, 9999),
        "amounts": (-999, 999),
    } | dict.fromkeys(
        [
            "bigint",
            "snowflake_serial",
            "numeric",
            "numeric(1000)",
            "varchar",
            "varchar(99999)",
            "text",
            "name",
            "point",
        ],
        (-MAX_BIGINT - 1, MAX_BIGINT),
    )
    query = "SELECT pgsnowflake.can_store_id(atttypid, atttypmod, %s) FROM pg_attribute WHERE attrelid = 't'::regclass"
    for type_name, (low, high) in expected_ranges.items():
        db.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (c {type_name})")
        values = [value for value in (low - 1, low, high, high + 1) if -MAX_BIGINT - 1 <= value <= MAX_BIGINT]
        assert [value for value in values if db.fetch_value(f"{query} AND attnum = 1", value)] == [low, high], type_name


def fetch_columns(db, fields):
    """Returns `fields` of each row, by the name of its table and column, in the function's order."""
    rows = db.fetch_rows(f"SELECT table_name || '.' || column_name, {fields} FROM snowflake_list_columns()")
    columns = {name: tuple(values) if len(values) > 1 else values[0] for name, *values in rows}
    assert len(columns) == len(rows)
    return columns


def test_integer_column_on_a_bigint_sequence_is_listed_first(db):
    db.run("""CREATE TABLE a (id serial, u uuid DEFAULT snowflake_uuid7()); CREATE TABLE b (id snowflake_serial);
              CREATE SEQUENCE s; CREATE TABLE t (id integer DEFAULT nextval('s')); SELECT setval('s', 2140000000)""")
    first_row = db.fetch_row("SELECT * FROM snowflake_list_columns() LIMIT 1")
    fraction = pytest.approx(0.9965, abs=1e-4)
    limit = (fraction, 2**31 - 1, "column public.t.id")
    assert first_row == ("t", "id", "integer", "nextval", None, "s", *limit, True, None)
    assert list(fetch_columns(db, "generator")) == ["t.id", "b.id", "a.id", "a.u"]


def test_each_kind_of_generator_is_listed(db):
    db.run("""
        CREATE SEQUENCE s; CREATE DOMAIN counted AS int DEFAULT nextval('s'); CREATE DOMAIN derived AS counted;
        CREATE FUNCTION fail() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE division_by_zero; END';
        CREATE FUNCTION public.nextval(int, int) RETURNS int RETURN 1;
        CREATE TABLE t (a serial PRIMARY KEY, b smallint GENERATED ALWAYS AS IDENTITY, c derived, d snowflake_serial,
            e bigint DEFAULT snowflake_next(0, 2, 'js53'), f bigint DEFAULT snowflake_ticket('s'),
            g text DEFAULT 'no. ' || nextval('s') + fail(), h numeric(10) DEFAULT nextval('s'),
            i text DEFAULT snowflake_to_base62(snowflake_next()), j uuid DEFAULT snowflake_uuid4(), k int,
            l int DEFAULT nextval('s'::text), m serial REFERENCES t, n bigint DEFAULT snowflake_next(),
            dropped serial, overridden counted DEFAULT 0, reader int DEFAULT currval('s'),
            other int DEFAULT nextval(1, 1));
        CREATE SEQUENCE owned OWNED BY t.k; CREATE SEQUENCE replaced OWNED BY t.n;
        ALTER TABLE t DROP dropped; CREATE VIEW v AS TABLE t; CREATE TYPE pair AS (id snowflake_serial);
        CREATE INDEX ON t (d)""")
    assert fetch_columns(db, "generator, layout, sequence_name, is_adoptable, used_fraction IS NOT NULL") == {
        "t.a": ("nextval", None, "t_a_seq", True, True),
        "t.b": ("identity", None, "t_b_seq", True, True),
        "t.c": ("nextval", None, "s", True, True),
        "t.d": ("snowflake_next", "default", None, True, True),
        "t.e": ("snowflake_next", "js53", None, True, True),
        "t.f": ("snowflake_ticket", None, "s", True, True),
        "t.g": ("expression", None, "s", False, True),
        "t.h": ("nextval", None, "s", False, True),
        "t.i": ("expression", None, None, False, True),
        "t.j": ("snowflake_uuid4", None, None, False, False),
        "t.k": ("owned_sequence", None, "owned", False, True),
        "t.l": ("nextval", None, None, True, False),
        "t.m": ("nextval", None, "t_m_seq", False, True),
        "t.n": ("snowflake_next", "default", None, True, True),
    }


def test_used_fraction_is_that_of_the_narrowest_limit(db):
    # The options of a sequence, the statement that moves it, the column's definition, and the expected result.
    cases = {
        "unused": ("", "", "int", (0, 2**31 - 1, "column")),
        "started": ("START 16384", "", "smallint", (16383 / 32767, 32767, "column")),
        "restarted": ("MAXVALUE 100", "ALTER SEQUENCE {} RESTART 81", "int", (0.8, 100, "sequence")),
        "bounded": ("MINVALUE 101 MAXVALUE 200", "SELECT setval('{}', 125)", "int", (0.25, 200, "sequence")),
        "cached": ("MAXVALUE 100 CACHE 30", "SELECT nextval('{}')", "int", (0.3, 100, "sequence")),
        "descending": ("INCREMENT -1", "SELECT setval('{}', -8192)", "smallint", (0.25, -32768, "column")),
        "countdown": ("INCREMENT -5 MINVALUE 1 MAXVALUE 100 START 90", "", "int", (0.1, 1, "sequence")),
        "signed": ("MINVALUE -99999", "SELECT setval('{}', -1)", "smallint", (0.5, 32767, "column")),
        "exceeded": ("", "SELECT setval('{}', 198)", "numeric(2)", (2, 99, "column")),
        "disjoint": ("MINVALUE 40000", "", "smallint", (1, 32767, "column")),
        "cycling": ("AS smallint CYCLE", "SELECT setval('{}', 32767)", "smallint", (None, None, None)),
        "cycling_unique": ("MAXVALUE 10 CYCLE", "SELECT setval('{}', 9)", "int UNIQUE", (0.9, 10, "sequence")),
        "cycling_late": ("MAXVALUE 999 CYCLE", "SELECT setval('{}', 33)", "varchar(2)", (1 / 3, 99, "column")),
        "exhausted": ("", f"SELECT setval('{{}}', {MAX_BIGINT})", "bigint", (1, MAX_BIGINT, "column")),
    }
    for name, (options, statement, definition, _) in cases.items():
        db.run(f"""CREATE SEQUENCE s_{name} {options};
                   CREATE TABLE {name} (id {definition} DEFAULT nextval('s_{name}'));
                   {statement.format(f"s_{name}")}""")
    columns = fetch_columns(db, "used_fraction, limit_value, split_part(limited_by, ' ', 1)")
    assert columns == {f"{name}.id": case[-1] for name, case in cases.items()}


def test_referencing_columns_limit_a_key_transitively(db):
    db.run("""
        CREATE TABLE t (tenant smallint, id bigserial, PRIMARY KEY (tenant, id));
        SELECT setval('t_id_seq', 1 << 30);
        CREATE TABLE a (id bigint UNIQUE, tenant smallint, FOREIGN KEY (tenant, id) REFERENCES t);
        CREATE TABLE "B b" ("A" int UNIQUE REFERENCES a (id));
        ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES "B b" ("A");
        CREATE TABLE ids (id snowflake_serial PRIMARY KEY); CREATE TABLE narrow (id int REFERENCES ids)""")
    columns = fetch_columns(db, "used_fraction, limited_by")
    assert columns["t.id"] == (pytest.approx(0.5), 'column public."B b"."A"')
    assert columns["ids.id"][0] > 1 and columns["ids.id"][1] == "column public.narrow.id"


def test_used_fraction_of_ids_is_the_elapsed_share_of_the_layouts_time(db):
    db.run("CREATE TABLE t (a bigint DEFAULT snowflake_next('twitter'), b float8 DEFAULT snowflake_next('js53'))")
    query = """SELECT (extract(epoch FROM now() - epoch) / extract(epoch FROM layout_ends - epoch))::float8
               FROM pgsnowflake.snowflake_presets WHERE name = %s"""
    assert fetch_columns(db, "used_fraction, limited_by") == {
        column: (pytest.approx(db.fetch_value(query, layout), rel=1e-5), f"layout {layout}")
        for column, layout in {"t.a": "twitter", "t.b": "js53"}.items()
    }


def test_partitions_and_children_are_listed_under_the_topmost_generator(db):
    db.run("""
        CREATE TABLE parted (id int GENERATED ALWAYS AS IDENTITY, n bigserial) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parted DEFAULT PARTITION BY LIST (id);
        CREATE TABLE leaf PARTITION OF part (UNIQUE (n)) DEFAULT; CREATE TABLE notes (n smallint REFERENCES leaf (n));
        CREATE TABLE parent (id int, n serial); CREATE TABLE child (own serial) INHERITS (parent);
        CREATE SEQUENCE s MAXVALUE 10 START 10;
        ALTER TABLE child ALTER id SET DEFAULT nextval('s'), ALTER n SET DEFAULT nextval('s')""")
    assert fetch_columns(db, "sequence_name, used_fraction, limited_by") == {
        "parted.id": ("parted_id_seq", 0, "column public.parted.id"),
        "parted.n": ("parted_n_seq", 0, "column public.notes.n"),
        "child.id": ("s", 0.9, "sequence public.s"),
        "parent.n": ("parent_n_seq", 0.9, "sequence public.s"),
        "child.own": ("child_own_seq", 0, "column public.child.own"),
    }


def test_foreign_tables_and_extension_members_are_not_adoptable(db, connect):
    connect("postgres").run("""
        CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w;
        CREATE FOREIGN TABLE f (id serial) SERVER s;
        CREATE TABLE member (id serial); ALTER EXTENSION pg_snowflake ADD TABLE member""")
    assert fetch_columns(db, "is_adoptable") == {"f.id": False, "member.id": False}


def test_role_sees_every_column_but_only_the_sequences_that_it_may_read(db, connect):
    db.run("""CREATE SCHEMA hidden CREATE TABLE t (a serial, b serial, c serial, d serial);
              INSERT INTO hidden.t DEFAULT VALUES; GRANT SELECT ON hidden.t_a_seq TO bob;
              GRANT USAGE ON hidden.t_b_seq TO bob; GRANT UPDATE ON hidden.t_c_seq TO bob;
              CREATE TEMP TABLE scratch (id serial); GRANT ALL ON scratch_id_seq TO bob""")
    bob = connect("bob")
    bob.run("BEGIN READ ONLY; SET LOCAL search_path = public")
    fraction = 1 / (2**31 - 1)
    expected = {"hidden.t.a": fraction, "hidden.t.b": fraction, "hidden.t.c": None, "hidden.t.d": None}
    assert fetch_columns(bob, "used_fraction") == expected
    assert fetch_columns(db, "used_fraction")["scratch.id"] == 0
    temp_sequence = db.fetch_value("SELECT 'scratch_id_seq'::regclass::oid")
    assert bob.fetch_row("SELECT * FROM pgsnowflake.read_sequence(%s)", temp_sequence) == (None, None)


def test_listing_waits_for_no_lock_and_keeps_none(db, connect):
    db.run("CREATE TABLE dropped (id serial); CREATE TABLE altered (id serial); CREATE TABLE locked (id serial)")
    db.run("""CREATE TABLE p (id snowflake_serial) PARTITION BY RANGE (id);
              SELECT snowflake_partition('p', now(), now() + '1 day', '1 day')""")
    connect().run("BEGIN; DROP TABLE dropped; ALTER SEQUENCE altered_id_seq RESTART 5; LOCK locked, p")
    db.run("BEGIN; SET LOCAL lock_timeout = '1 s'")
    columns = fetch_columns(db, "coalesce(used_fraction = 0 OR partitioned_until > now(), false)")
    assert columns == {"locked.id": True, "p.id": True, "dropped.id": False, "altered.id": False}
    assert db.fetch_value("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384") == 0


def test_tables_that_are_dropped_after_the_snapshot_cause_no_error(db, connect):
    db.run("""CREATE SCHEMA s CREATE TABLE t (a serial, b int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)
                  CREATE TABLE c (b smallint REFERENCES t);
              CREATE DOMAIN s.d AS bigint DEFAULT snowflake_next(); ALTER TABLE s.t ADD c s.d;
              CREATE TABLE s.p (id s.d) PARTITION BY RANGE (id);
              CREATE TABLE s.q PARTITION OF s.p FOR VALUES FROM (0) TO (1); CREATE TABLE kept (id serial)""")
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    connect().run("DROP SCHEMA s CASCADE")
    rows = db.fetch_rows("SELECT column_name, used_fraction IS NULL FROM snowflake_list_columns()")
    assert rows == [("c", False), ("id", False), ("id", False), ("a", True), ("b", True)]


def test_standby_lists_an_unlogged_sequence_without_its_value(cluster_factory):
    primary = cluster_factory.create_server()
    primary.psql("""CREATE UNLOGGED TABLE unlogged (id serial); CREATE TABLE t (id smallserial, n snowflake_serial);
                    SELECT setval('t_id_seq', 32767)""")
    columns = fetch_columns(cluster_factory.create_standby(primary).connect(), "used_fraction")
    assert columns["t.id"] == 1 and 0 < columns["t.n"] < 1 and columns["unlogged.id"] is None


def test_overflow_alert_returns_the_columns_that_are_nearly_exhausted_or_unreadable(db, connect):
    db.run("""CREATE TABLE t (a smallserial, b serial, u uuid DEFAULT snowflake_uuid7());
              SELECT setval('t_a_seq', 30000), setval('t_b_seq', 30000)""")
    alert = read_example("overflow-alert")
    assert [row[:2] for row in db.fetch_rows(alert)] == [("t", "a")]
    assert [row[:2] for row in connect("bob").fetch_rows(alert)] == [("t", "a"), ("t", "b")]


def test_partitioned_until_is_the_end_of_contiguous_partitions_and_the_alert_precedes_it(db):
    def add_days(table, start, end):
        db.run(f"SELECT snowflake_partition('{table}', %s::date + {start}, %s::date + {end}, '1 day')", today, today)

    today = db.fetch_value("SELECT current_date")
    for table in ("ahead", "gap", "lapsed", "empty", "unbounded", "nested"):
        db.run(f"CREATE TABLE {table} (id bigint PRIMARY KEY DEFAULT snowflake_next('js53')) PARTITION BY RANGE (id)")
    db.run("""
        CREATE TABLE gap_rest PARTITION OF gap DEFAULT;
        CREATE TABLE everything PARTITION OF unbounded FOR VALUES FROM (0) TO (MAXVALUE);
        CREATE TABLE past PARTITION OF nested FOR VALUES FROM (0) TO (1) PARTITION BY RANGE (id);
        CREATE TABLE future PARTITION OF nested FOR VALUES FROM (1) TO (MAXVALUE) PARTITION BY RANGE (id);
        CREATE TABLE lines (id snowflake_serial, parent bigint REFERENCES ahead) PARTITION BY RANGE (parent);
        CREATE TABLE tenants (id snowflake_serial, name text) PARTITION BY LIST (name);
        CREATE TABLE a PARTITION OF tenants FOR VALUES IN ('FROM (99999999999999999999)') PARTITION BY RANGE (id);
        CREATE TABLE b PARTITION OF tenants DEFAULT PARTITION BY RANGE (id);
        CREATE TABLE hashed (id snowflake_serial) PARTITION BY HASH (id);
        CREATE TABLE counted (id bigserial) PARTITION BY RANGE (id)""")
    for arguments in [("ahead", 0, 9), ("gap", 0, 2), ("gap", 3, 9), ("lapsed", -2, 0), ("future", 0, 9)]:
        add_days(*arguments)
    for arguments in [("lines", 0, 3), ("a", 0, 5), ("b", 0, 4)]:
        add_days(*arguments)

    end = f"""CASE WHEN partitioned_until = 'infinity' THEN 'never' WHEN partitioned_until <= now() THEN 'now'
              ELSE (partitioned_until - '{today}')::text END"""
    assert fetch_columns(db, end) == {
        "ahead.id": "9 days",
        "gap.id": "2 days",
        "lapsed.id": "now",
        "empty.id": "now",
        "unbounded.id": "never",
        "nested.id": "9 days",
        "lines.parent": "3 days",
        "tenants.id": "4 days",
    } | dict.fromkeys(["lines.id", "hashed.id", "counted.id"])
    assert fetch_columns(db, "generator, layout, is_adoptable")["lines.parent"] == ("foreign_key", "js53", False)
    alerted_tables = {row[0] for row in db.fetch_rows(read_example("overflow-alert"))}
    assert alerted_tables == {"gap", "lapsed", "empty", "lines", "tenants"}
