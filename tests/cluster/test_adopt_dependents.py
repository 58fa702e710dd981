"""Both ways of adopting preserve every object that depends on the key."""

import pytest

CREATE_NO_OP_TRIGGER_FUNCTION = "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'"


BLOCKING, CONCURRENT = "SELECT snowflake_adopt", "CALL snowflake_adopt_concurrently"


@pytest.fixture(params=[BLOCKING, CONCURRENT], ids=["blocking", "concurrent"])
def method(request):
    return request.param


@pytest.fixture
def adopt_and_compare(db, schema, method):
    """Returns a function that adopts t.id, and asserts that the schema dump differs only in types and the default.

    If `is_concurrent_rejected`, it asserts that the concurrent way is rejected, and then uses the blocking one.
    """

    def dump_normalized_schema():
        return schema().replace(" DEFAULT public.snowflake_next()", "").replace("bigint", "integer")

    def adopt_and_compare(session=db, is_concurrent_rejected=False):
        before = dump_normalized_schema()
        if is_concurrent_rejected and method == CONCURRENT:
            session.expect_error("0A000", f"{method}('t', 'id')")
        session.run(f"{BLOCKING if is_concurrent_rejected else method}('t', 'id')")
        assert dump_normalized_schema() == before and "id bigint DEFAULT public.snowflake_next()" in schema()

    return adopt_and_compare


@pytest.mark.parametrize("caller", ["alice", "postgres"])
def test_views_are_recreated_with_identical_definitions(db, connect, adopt_and_compare, method, caller):
    db.run("""
        CREATE TABLE t (id int PRIMARY KEY, name text);
        CREATE VIEW plain AS SELECT name FROM t;
        CREATE VIEW a WITH (security_barrier) AS SELECT * FROM t WHERE name <> 'it''s' WITH LOCAL CHECK OPTION;
        CREATE VIEW c AS SELECT 'x'::text AS name;
        CREATE VIEW b (key, label) AS SELECT id, name FROM a;
        CREATE OR REPLACE VIEW c AS SELECT name FROM b, a, plain AS p (other);
        ALTER VIEW a ALTER name SET DEFAULT 'none';
        CREATE FUNCTION ignore() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER ignore INSTEAD OF INSERT ON b FOR EACH ROW EXECUTE FUNCTION ignore();
        COMMENT ON VIEW a IS 'it''s a'; COMMENT ON COLUMN b.key IS 'key'; COMMENT ON TRIGGER ignore ON b IS 'no';
        GRANT SELECT ON a TO PUBLIC; GRANT INSERT ON a TO bob WITH GRANT OPTION; GRANT UPDATE (label) ON b TO bob;
        REVOKE DELETE ON c FROM alice""")
    session = connect(caller)
    session.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO bob")
    if caller == "postgres":
        session.run("ALTER VIEW b OWNER TO bob")
    plain_view_oid = db.fetch_value("SELECT 'plain'::regclass::oid")
    adopt_and_compare(session)
    assert (db.fetch_value("SELECT 'plain'::regclass::oid") == plain_view_oid) == (method == BLOCKING)


def test_chain_of_views_is_recreated_in_dependency_order(db, method):
    """Each view uses the one that was created after it, so the order of OIDs is the wrong one."""
    db.run("CREATE TABLE t (id int)")
    db.run("".join(f"CREATE VIEW v{n} AS TABLE t;" for n in range(30)))
    db.run("".join(f"CREATE OR REPLACE VIEW v{n} AS TABLE v{n + 1};" for n in range(29)))
    db.run(f"{method}('t', 'id')")
    assert db.fetch_value("INSERT INTO v0 DEFAULT VALUES RETURNING id") > 2**53


def test_grantor_is_preserved_or_a_warning_is_reported(db, connect, adopt_and_compare):
    db.run("CREATE TABLE t (id int); CREATE VIEW v AS TABLE t; GRANT SELECT, UPDATE ON v TO bob WITH GRANT OPTION")
    connect("bob").run("GRANT SELECT, UPDATE (id) ON v TO PUBLIC")
    warning = db.fetch_value("SELECT problem FROM snowflake_adopt_check('t', 'id') WHERE severity = 'warning'")
    assert "grants by bob" in warning
    admin = connect("postgres")
    admin.run("SET ROLE alice")
    adopt_and_compare(admin)
    assert admin.fetch_value("SELECT current_user") == "alice"


def test_materialized_views_are_recreated_refreshed_and_analyzed(db, adopt_and_compare):
    db.run("""
        CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a'), (2, 'b');
        CREATE VIEW below AS TABLE t;
        CREATE MATERIALIZED VIEW m WITH (fillfactor = 50, toast.autovacuum_enabled = off) AS TABLE below;
        CREATE VIEW above AS TABLE m;
        CREATE MATERIALIZED VIEW top AS TABLE above;
        CREATE MATERIALIZED VIEW empty AS SELECT id FROM t WITH NO DATA;
        CREATE UNIQUE INDEX one ON m (id) WITH (fillfactor = 60); CREATE INDEX two ON m (lower(name)) WHERE id > 1;
        ALTER INDEX two ALTER 1 SET STATISTICS 7; ALTER MATERIALIZED VIEW m CLUSTER ON one;
        ALTER MATERIALIZED VIEW m ALTER name SET STORAGE MAIN, ALTER name SET COMPRESSION pglz,
            ALTER id SET STATISTICS 5, ALTER id SET (n_distinct = -1);
        CREATE STATISTICS s ON id, name FROM m; ALTER STATISTICS s SET STATISTICS 9;
        COMMENT ON MATERIALIZED VIEW m IS 'm'; COMMENT ON COLUMN m.id IS 'id'; COMMENT ON INDEX one IS 'one';
        COMMENT ON STATISTICS s IS 's'; GRANT SELECT ON m TO bob""")
    adopt_and_compare(is_concurrent_rejected=True)
    assert db.fetch_column("SELECT id FROM top ORDER BY id") == [1, 2]
    assert db.fetch_column("SELECT matviewname FROM pg_matviews WHERE NOT ispopulated") == ["empty"]
    assert db.fetch_value("SELECT count(*) FROM pg_stats WHERE tablename = 'top'") == 2


def test_materialized_view_that_cannot_be_refreshed_is_reported(db):
    db.run("""CREATE TABLE t (id int); CREATE MATERIALIZED VIEW a AS TABLE t; CREATE VIEW v AS TABLE a;
              CREATE MATERIALIZED VIEW b AS TABLE v; REFRESH MATERIALIZED VIEW a WITH NO DATA""")
    error = db.expect_error("55000", "SELECT snowflake_adopt('t', 'id')")
    assert "REFRESH MATERIALIZED VIEW public.a" in error.message_hint


def test_policies_are_recreated(db, connect, adopt_and_compare):
    db.run("""
        CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (n bigint); CREATE VIEW v AS TABLE t;
        INSERT INTO t VALUES (1), (2); INSERT INTO other VALUES (1), (2); GRANT SELECT ON t, other, v TO bob;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; ALTER TABLE other ENABLE ROW LEVEL SECURITY;
        CREATE POLICY "All" ON t USING (id > 1) WITH CHECK (id > 0);
        CREATE POLICY r ON t AS RESTRICTIVE FOR UPDATE TO bob, alice USING (id < 9);
        CREATE POLICY i ON t FOR INSERT WITH CHECK (id <> 5); CREATE POLICY d ON t FOR DELETE USING (id <> 5);
        CREATE POLICY through ON other FOR SELECT USING (n IN (SELECT id FROM v));
        COMMENT ON POLICY "All" ON t IS 'it''s all'""")
    adopt_and_compare()
    assert connect("bob").fetch_column("TABLE other") == [2]


def test_triggers_are_recreated_with_their_enabled_state(db, adopt_and_compare):
    db.run(f"""
        CREATE TABLE t (id int PRIMARY KEY); {CREATE_NO_OP_TRIGGER_FUNCTION};
        CREATE TABLE c (t int REFERENCES t, kind text) PARTITION BY LIST (kind);
        CREATE TABLE c_a PARTITION OF c FOR VALUES IN ('a'); CREATE TABLE c_b PARTITION OF c DEFAULT;
        CREATE TRIGGER o BEFORE UPDATE OF id ON t FOR EACH ROW EXECUTE FUNCTION nothing('x');
        CREATE TRIGGER d BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id > 0) EXECUTE FUNCTION nothing();
        CREATE TRIGGER r AFTER UPDATE OF id ON t EXECUTE FUNCTION nothing();
        CREATE CONSTRAINT TRIGGER a AFTER UPDATE OF id ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION nothing();
        ALTER TABLE t DISABLE TRIGGER d, ENABLE REPLICA TRIGGER r, ENABLE ALWAYS TRIGGER a;
        CREATE TRIGGER p AFTER UPDATE OF t ON c FOR EACH ROW EXECUTE FUNCTION nothing();
        COMMENT ON TRIGGER o ON t IS 'o'; COMMENT ON CONSTRAINT a ON t IS 'a'""")
    # Before PostgreSQL 15, only a superuser can enable or disable the clone of a trigger on a partition.
    db.run("ALTER TABLE c DISABLE TRIGGER p; ALTER TABLE c_b ENABLE ALWAYS TRIGGER p")
    states_query = "SELECT tgrelid, tgname, tgenabled FROM pg_trigger WHERE length(tgname) = 1 ORDER BY 1, 2"
    before = db.fetch_rows(states_query)
    adopt_and_compare(is_concurrent_rejected=True)
    assert db.fetch_rows(states_query) == before and len(before) == 7


@pytest.mark.parametrize("caller", ["alice", "postgres"])
def test_index_and_statistics_properties_that_alter_type_resets_are_restored(db, connect, adopt_and_compare, caller):
    db.run("""
        CREATE TABLE t (id int, kind text, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
        CREATE TABLE first PARTITION OF t FOR VALUES IN ('a'); CREATE TABLE second PARTITION OF t DEFAULT;
        CREATE INDEX ON t ((id + 7)); ALTER INDEX first_expr_idx ALTER 1 SET STATISTICS 3;
        ALTER TABLE first RENAME TO swap; ALTER TABLE second RENAME TO first; ALTER TABLE swap RENAME TO second;
        ALTER TABLE first REPLICA IDENTITY USING INDEX second_pkey, CLUSTER ON second_pkey;
        ALTER INDEX first_pkey SET (fillfactor = 50); COMMENT ON INDEX first_expr_idx IS 'index';
        COMMENT ON CONSTRAINT second_pkey ON first IS 'constraint';
        CREATE STATISTICS s ON id, kind FROM t; ALTER STATISTICS s SET STATISTICS 9""")
    adopt_and_compare(connect(caller), is_concurrent_rejected=True)


@pytest.mark.parametrize("as_script", [False, True])
def test_unqualifiable_operators_keep_their_binding(server, db, connect, adopt_and_compare, as_script):
    db.run("""
        CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO bob;
        SET search_path = public, ext;
        CREATE TABLE t (id int PRIMARY KEY, email citext); INSERT INTO t VALUES (1, 'Bob@x');
        CREATE TABLE banned AS SELECT 'bob@x'::citext AS email;
        CREATE POLICY p ON t USING (id > 0 AND email IS DISTINCT FROM 'bob@x'); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE VIEW v AS SELECT id, '{a,NULL}'::text[] FROM t JOIN banned USING (email); GRANT SELECT ON t TO bob;
        RESET search_path; SET array_nulls = off""")
    if as_script:
        statements = db.fetch_column("SELECT snowflake_adopt('t', 'id', dry_run => true)")
        server.psql("\n".join(statements), db.info.dbname, "alice")
    else:
        adopt_and_compare()
    assert db.fetch_rows("TABLE v") == [(1, ["a", None])] and connect("bob").fetch_rows("TABLE t") == []


def test_grant_by_an_event_trigger_is_not_kept_on_a_recreated_view(db, connect, adopt_and_compare):
    db.run("CREATE TABLE t (id int); CREATE VIEW v AS TABLE t")
    connect("postgres").run("""
        CREATE FUNCTION share() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN GRANT SELECT ON public.v TO bob; END';
        CREATE EVENT TRIGGER share ON ddl_command_end WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION share()""")
    adopt_and_compare()


def test_open_connections_can_still_run_functions_that_read_the_key(db, connect, adopt_and_compare):
    db.run("""
        CREATE TABLE t (id int);
        CREATE FUNCTION helper(r anyelement) RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN r.id + 1; END';
        CREATE FUNCTION peek() RETURNS trigger LANGUAGE plpgsql COST 7
            AS 'BEGIN PERFORM NEW.id, helper(NEW); RETURN NEW; END';
        CREATE TRIGGER peek BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION peek();
        CREATE PROCEDURE first() LANGUAGE plpgsql
            AS 'DECLARE r record; BEGIN SELECT * INTO r FROM t; PERFORM r.id; END'""")
    client, statements = connect(), "INSERT INTO t VALUES (1); CALL first()"
    client.run(statements)
    adopt_and_compare()
    client.run(statements)


def test_owners_functions_do_not_run_as_the_calling_superuser(db, connect, method):
    db.run("""
        CREATE FUNCTION mine() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN IF user <> 'alice' THEN RAISE WARNING '%', user; END IF; RETURN 1; END $$;
        CREATE TABLE t (id bigserial CHECK (id >= mine())); CREATE INDEX ON t ((id + mine()));
        CREATE TABLE u (id serial); CREATE MATERIALIZED VIEW m AS TABLE u; CREATE INDEX ON m ((id + mine()));
        CREATE TABLE v (id serial CHECK (id >= mine()), n int GENERATED ALWAYS AS (mine()) STORED);
        INSERT INTO v VALUES (1);
        CREATE INDEX ON v ((id + mine())); ALTER TABLE v ADD CHECK (n >= mine()) NOT VALID""")
    admin = connect("postgres")
    for call in [f"{method}('t', 'id')", f"{BLOCKING}('u', 'id')", f"{method}('v', 'id')"]:
        assert admin.collect_warnings(call) == []
