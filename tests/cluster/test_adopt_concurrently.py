"""snowflake_adopt_concurrently has the result of snowflake_adopt, or rejects the call before any work."""

import re

import pytest

CALL = "CALL snowflake_adopt_concurrently('t', 'id')"
TABLE = "CREATE TABLE t (id serial PRIMARY KEY, name text)"
WORK_OBJECTS = r"""SELECT relname FROM pg_class WHERE relname LIKE 'pgsnowflake\_%'
                   UNION ALL SELECT proname FROM pg_proc WHERE proname LIKE 'pgsnowflake\_%'"""
SCHEMA = """
    CREATE SCHEMA "A b"; CREATE EXTENSION btree_gist; CREATE EXTENSION citext;
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TABLE kinds (kind text PRIMARY KEY); INSERT INTO kinds VALUES ('a');
    CREATE TABLE t (dropped int, name text COLLATE "C" NOT NULL DEFAULT 'x',
        id serial PRIMARY KEY WITH (fillfactor = 80),
        parent int REFERENCES t DEFERRABLE, kind text REFERENCES kinds, other serial, n positive, body text,
        doubled int GENERATED ALWAYS AS (n * 2) STORED, during int4range, CONSTRAINT "id > 0" CHECK (id > 0) NO INHERIT,
        UNIQUE NULLS NOT DISTINCT (other) INCLUDE (n) DEFERRABLE INITIALLY DEFERRED,
        EXCLUDE USING gist (id WITH =, during WITH &&) WITH (fillfactor = 70) WHERE (n > 0) DEFERRABLE
    ) WITH (autovacuum_enabled = on, fillfactor = 90, toast.autovacuum_enabled = off);
    ALTER TABLE t DROP dropped, ALTER body SET STORAGE EXTERNAL, ALTER name SET COMPRESSION pglz,
        ALTER id SET STATISTICS 50, ALTER n SET (n_distinct = 5), CLUSTER ON t_pkey, REPLICA IDENTITY FULL;
    CREATE TABLE "A b"."It's" (line int GENERATED ALWAYS AS IDENTITY (START 5 INCREMENT 2),
        "T" int NOT NULL REFERENCES t ON DELETE CASCADE, email citext NOT NULL);
    CREATE UNIQUE INDEX "On ""it"" " ON "A b"."It's" (email, "T" DESC);
    ALTER TABLE "A b"."It's" REPLICA IDENTITY USING INDEX "On ""it"" ";
    CREATE UNLOGGED TABLE keyless (t smallint REFERENCES t, document json);
    CREATE TABLE wide (t bigint CONSTRAINT checked REFERENCES t, u bigint);
    INSERT INTO t (parent, kind, n, body) SELECT 1, 'a', n, repeat(md5(n::text), 300)
        FROM generate_series(1, 20) AS n;
    INSERT INTO "A b"."It's" ("T", email) VALUES (1, 'A'), (2, 'a'); INSERT INTO keyless VALUES (1, '{}'), (1, '{}');
    INSERT INTO wide VALUES (1, 99); ALTER TABLE wide ADD FOREIGN KEY (u) REFERENCES t NOT VALID;
    ALTER TABLE t ADD CHECK (id > 5) NOT VALID;
    CREATE INDEX lowered ON t (lower(name), (id + 1)) WHERE id > 3; ALTER INDEX lowered ALTER 1 SET STATISTICS 7;
    CREATE STATISTICS s ON id, name FROM t; ALTER STATISTICS s SET STATISTICS 9;
    CREATE TRIGGER g AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION nothing(); ALTER TABLE t DISABLE TRIGGER g;
    CREATE CONSTRAINT TRIGGER c AFTER DELETE ON kinds FROM t FOR EACH ROW EXECUTE FUNCTION nothing();
    CREATE VIEW names AS SELECT name FROM t; CREATE VIEW counted AS SELECT count(*) FROM keyless;
    CREATE VIEW whole AS SELECT t FROM t; CREATE MATERIALIZED VIEW empty AS SELECT kind FROM t WITH NO DATA;
    CREATE POLICY p ON t USING (name = 'none'); CREATE POLICY p ON kinds USING (kind IN (SELECT kind FROM t));
    ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE PUBLICATION named FOR TABLE t, "A b"."It's" (line, email) WHERE (line > 0) WITH (publish = insert);
    GRANT SELECT, UPDATE (name) ON t TO bob WITH GRANT OPTION; GRANT USAGE ON "A b"."It's_line_seq" TO bob;
    COMMENT ON TABLE t IS 'it''s'; COMMENT ON COLUMN t.id IS 'id'; COMMENT ON CONSTRAINT checked ON wide IS 'key';
    COMMENT ON CONSTRAINT "id > 0" ON t IS 'check'; COMMENT ON CONSTRAINT t_pkey ON t IS 'primary';
    COMMENT ON INDEX lowered IS 'index'; COMMENT ON SEQUENCE "A b"."It's_line_seq" IS 'sequence';
    ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob; ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO bob"""


@pytest.mark.parametrize("caller", ["alice", "postgres"])
def test_dump_is_the_same_as_after_snowflake_adopt(server, db, connect, caller):
    name = db.info.dbname
    other = server.create_database(f"{name}_other", owner="alice")
    for session in (db, other):
        session.run(SCHEMA)
    other.run("SELECT snowflake_adopt('t', 'id', subscribers_ready => true)")
    session = connect(caller)
    session.run("SET default_transaction_isolation = serializable")
    session.run("CALL snowflake_adopt_concurrently('t', 'id', subscribers_ready => true)")

    def dump_database(database):
        return re.sub(r"(?m)^\\(un)?restrict .*", "", server.run_program("pg_dump", database)).splitlines()

    assert dump_database(name) == dump_database(f"{name}_other")
    assert db.fetch_column(WORK_OBJECTS) == [] == db.fetch_rows("TABLE pgsnowflake.snowflake_adoptions")
    assert (
        session.fetch_value("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'object'") == 0
    )
    statistics = "SELECT count(*) FROM pg_stats WHERE tablename = 't' UNION ALL SELECT count(*) FROM pg_stats_ext"
    assert connect("postgres").fetch_column(statistics) == [9, 1]


@pytest.mark.parametrize(
    ("expected_text", "setup"),
    [
        ("table public.c is foreign, partitioned", "CREATE TABLE c (t int REFERENCES t, k int) PARTITION BY LIST (k)"),
        ("table public.t is foreign, partitioned", "CREATE TABLE c () INHERITS (t)"),
        ("c_t_fkey on table public.c joins", "CREATE TABLE c (t bigint REFERENCES t, k int) PARTITION BY LIST (k)"),
        ("publication p would also send", "CREATE PUBLICATION p FOR ALL TABLES"),
        ("publication p would also send", "CREATE PUBLICATION p FOR TABLES IN SCHEMA public"),
        ("publication p belongs to postgres", "CREATE PUBLICATION p FOR TABLE t"),
        ("materialized view public.m would be refreshed", "CREATE MATERIALIZED VIEW m AS SELECT name FROM t"),
        ("column r of table public.c uses", "CREATE TABLE c (r t)"),
        ("function public.f() uses type public.t", "CREATE FUNCTION f() RETURNS SETOF t LANGUAGE sql AS 'TABLE t'"),
        ("rule r on table public.t uses", "CREATE RULE r AS ON DELETE TO t DO INSTEAD NOTHING"),
        ("column r of table public.c uses table public.t", "CREATE TABLE c (r regclass DEFAULT 't')"),
        ("constraint t_name_check on table", "ALTER TABLE t ADD CHECK (name <> 't'::regclass::text)"),
        ("stores type regclass", "ALTER TABLE t ADD r regclass[]"),
        ("stores type xml", "CREATE TYPE pair AS (x xml); CREATE DOMAIN d AS pair; ALTER TABLE t ADD d d"),
        (
            "stores type public.d",
            "CREATE DOMAIN d int; ALTER DOMAIN d ADD CHECK (false) NOT VALID; ALTER TABLE t ADD d d",
        ),
        ("belongs to an extension", "ALTER EXTENSION plpgsql ADD TABLE t"),
        ("you do not own its table", "CREATE TABLE c (t bigint REFERENCES t)"),
        ("may not create in schema public", "REVOKE CREATE ON SCHEMA public FROM pg_database_owner"),
    ],
)
def test_unsupported_object_is_rejected_before_any_work(db, connect, schema, expected_text, setup):
    db.run(TABLE)
    connect("postgres").run(setup)
    before = schema()
    with pytest.raises(Exception, match=re.escape(expected_text)) as raised:
        db.run("CALL snowflake_adopt_concurrently('t', 'id', subscribers_ready => true)")
    assert raised.value.sqlstate in ("0A000", "42501") and schema() == before


def test_tablespaces_extra_columns_and_empty_tables_match_snowflake_adopt(server, db, connect, schema):
    name, admin = db.info.dbname, connect("postgres")
    admin.run("SET allow_in_place_tablespaces = on")
    admin.run(f"CREATE TABLESPACE {name} OWNER alice LOCATION ''")
    setup = f"""DROP TABLE IF EXISTS t, c, other;
        CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int UNIQUE USING INDEX TABLESPACE {name});
        CREATE TABLE c (t int REFERENCES t, r int4range, EXCLUDE USING gist (r WITH &&)) TABLESPACE {name};
        CREATE INDEX ON c (t); CREATE TABLE other (t_id int); ALTER TABLE other OWNER TO bob;
        GRANT CREATE ON SCHEMA public TO bob; ALTER TABLE t OWNER TO alice; ALTER TABLE c OWNER TO alice"""
    dumps = []
    for call in ["SELECT snowflake_adopt", "CALL snowflake_adopt_concurrently"]:
        admin.run(f"RESET default_tablespace; {setup}; SET default_tablespace = {name}")
        admin.run(f"{call}('t', 'id', extra_columns => '{{other.t_id}}')")
        dumps.append(schema().splitlines())
    admin.run("DROP TABLE t, c, other")
    admin.run(f"DROP TABLESPACE {name}")
    assert dumps[0] == dumps[1]


def test_call_inside_a_transaction_is_rejected(db):
    db.run(TABLE)
    db.expect_error("2D000", f"SELECT 1; {CALL}")
    db.expect_error("2D000", f"DO $$ BEGIN {CALL}; EXCEPTION WHEN division_by_zero THEN END $$")
    db.run(f"DO $$ BEGIN {CALL}; INSERT INTO t DEFAULT VALUES; END $$")
    assert db.fetch_value("SELECT id FROM t") > 2**53


def test_dry_run_and_second_call_change_nothing(db, schema):
    db.run(TABLE)
    before = schema()
    db.run("CALL snowflake_adopt_concurrently('t', 'id', dry_run => true)")
    assert schema() == before
    db.run(CALL)
    oid = db.fetch_value("SELECT 't'::regclass::oid")
    db.run(CALL)
    assert db.fetch_value("SELECT 't'::regclass::oid") == oid
