"""A column has one layout, and a query or a DDL operation that uses another is rejected."""

import pytest

SETUP = """
    CREATE TABLE posts (id bigint PRIMARY KEY DEFAULT snowflake_next('js53'), n int);
    CREATE TABLE notes (post bigint REFERENCES posts);
    INSERT INTO posts (n) SELECT generate_series(1, 3); INSERT INTO notes SELECT id FROM posts;
    CREATE VIEW plain AS SELECT n, id AS key FROM posts;
    CREATE VIEW barrier WITH (security_barrier) AS TABLE posts;
    CREATE VIEW united AS TABLE posts UNION ALL TABLE posts"""
RECENT = "now() - interval '90 days'"
FIELDS = ["time", "datacenter", "machine", "sequence", "decode", "to_uuid"]

# {layout} is empty, or a comma and a layout.
QUERIES = [
    *(f"SELECT snowflake_{field}(id{{layout}}) FROM posts" for field in FIELDS),
    f"DELETE FROM posts WHERE snowflake_time(id{{layout}}) < {RECENT}",
    f"UPDATE posts SET n = 0 WHERE snowflake_between(id, '-infinity', {RECENT}{{layout}})",
    "SELECT snowflake_between(id, '2026-01-01', 'infinity'{layout}) FROM barrier",
    f"SELECT FROM posts WHERE id < snowflake_min({RECENT}{{layout}})",
    "SELECT FROM posts WHERE id >= snowflake_min('2026-01-01'{layout})",
    "SELECT FROM posts WHERE snowflake_max('2026-01-01'{layout}) < id",
    "SELECT FROM posts WHERE (id, n) > (snowflake_min('2026-01-01'{layout}), 0)",
    "SELECT FROM posts WHERE id > (SELECT snowflake_min(now(){layout}))",
    "SELECT FROM (TABLE posts LIMIT 2) AS s WHERE id >= snowflake_min('2026-01-01'{layout})",
    "SELECT FROM united WHERE id >= snowflake_min('2026-01-01'{layout})",
    "SELECT FROM notes WHERE snowflake_time(post{layout}) > now()",
    "SELECT snowflake_time(key{layout}) FROM plain",
    "SELECT FROM barrier WHERE snowflake_time(id{layout}) > now()",
    "SELECT FROM united ORDER BY snowflake_time(id{layout})",
    "SELECT snowflake_time(id{layout}) FROM (SELECT 0::bigint AS id UNION SELECT id FROM posts) AS s",
    "SELECT snowflake_time(id{layout}) FROM posts UNION ALL SELECT now()",
    "SELECT snowflake_time(id{layout}) FROM (SELECT id FROM posts GROUP BY ROLLUP (id) LIMIT 5) AS s",
    "WITH c AS MATERIALIZED (TABLE posts) SELECT (SELECT max(snowflake_time(id{layout})) FROM c)",
    "WITH c AS (UPDATE posts SET n = n RETURNING id) SELECT snowflake_time(id{layout}) FROM c",
    """WITH RECURSIVE c (id, depth) AS (SELECT 0::bigint, 0 UNION SELECT coalesce(posts.id, c.id), 1 FROM c, posts)
       SELECT snowflake_time(id{layout}) FROM c""",
    "SELECT snowflake_time(id{layout}) FROM posts FULL JOIN united USING (id)",
    "SELECT snowflake_time(min(id){layout}), count(*) FROM posts",
    "SELECT snowflake_time(max(id) OVER (){layout}) FROM posts",
    "SELECT snowflake_time(lag(id) OVER (){layout}) FROM posts",
    "SELECT max(snowflake_time(id{layout})) FROM posts",
    "SELECT snowflake_time(greatest(id, 0){layout}) FROM posts",
    "SELECT snowflake_time((SELECT max(id) FROM posts){layout})",
    "SELECT * FROM snowflake_decode((SELECT max(id) FROM posts){layout})",
    "SELECT * FROM posts, snowflake_decode(id{layout})",
    "SELECT (SELECT snowflake_time(id{layout})) FROM posts",
    "INSERT INTO posts DEFAULT VALUES RETURNING snowflake_time(id{layout})",
    "INSERT INTO posts TABLE posts ON CONFLICT (id) DO UPDATE SET n = snowflake_machine(posts.id{layout})",
    "MERGE INTO notes USING posts ON post = id WHEN MATCHED AND snowflake_time(id{layout}) < 'epoch' THEN DELETE",
]


@pytest.mark.parametrize("rewrite_time", ["on", "off"])
def test_query_in_another_layout_is_rejected_with_the_column_layout_in_the_hint(db, connect, rewrite_time):
    db.run(SETUP)
    for query in QUERIES:
        # A connection's first query loads the library while it is being planned.
        with connect(options=f"-c pg_snowflake.rewrite_time={rewrite_time}") as session:
            for layout in ("", ", 'twitter'", ""):
                error = session.expect_error("22023", query.format(layout=layout))
                assert "has layout js53" in error.message_primary and "'js53')" in error.message_hint, query
            session.run(query.format(layout=", 'js53'"))
    assert db.fetch_value("SELECT count(*) FROM posts") == 4


@pytest.mark.parametrize(
    "definition",
    [
        "CREATE TABLE t (id bigint DEFAULT snowflake_next(1, 2, 'twitter'))",
        "CREATE TABLE t (id bigint DEFAULT snowflake_next(layout => 'twitter', machine => 2, datacenter => 1))",
        "CREATE TABLE t (id bigint DEFAULT snowflake_next('twitter'::varchar))",
        "CREATE TABLE t (id snowflake_serial DEFAULT snowflake_next('twitter'::text))",
        "CREATE DOMAIN key AS bigint DEFAULT snowflake_next('twitter'); CREATE TABLE t (id key)",
        "CREATE TABLE t (id bigint NOT NULL); ALTER TABLE t INHERIT keys",
        """CREATE TABLE root (n int, id bigint DEFAULT snowflake_next('twitter')) PARTITION BY RANGE (id);
           CREATE TABLE t (id bigint DEFAULT snowflake_next(), n int);
           SET check_function_bodies = off; ALTER TABLE root ATTACH PARTITION t DEFAULT""",
        """CREATE TABLE middle (n int, key bigint REFERENCES keys, UNIQUE (key, n));
           CREATE TABLE t (id bigint, n int, FOREIGN KEY (n, id) REFERENCES middle (n, key))""",
    ],
)
def test_layout_is_inferred_from_a_default_a_parent_or_a_referenced_key(db, definition):
    db.run("CREATE TABLE keys (id bigint DEFAULT snowflake_next('twitter') PRIMARY KEY);" + definition)
    assert "has layout twitter" in db.expect_error("22023", "SELECT snowflake_time(id) FROM t").message_primary


def test_column_without_a_known_layout_and_expression_accept_any_layout(db):
    db.run(f"""{SETUP};
               CREATE TABLE t (id bigint UNIQUE REFERENCES t (id), other bigint DEFAULT snowflake_next() + 0)""")
    db.run("SELECT snowflake_time(id, 'leaf'), snowflake_time(other, 'leaf') FROM t")
    assert db.fetch_value("SELECT max(snowflake_time(id + 0)) < '2022-01-01' FROM posts")


def test_layout_change_is_visible_to_open_connections(db, connect):
    db.run("CREATE DOMAIN key AS bigint DEFAULT snowflake_next(); CREATE TABLE t (id key)")
    reader, query = connect(), "SELECT snowflake_time(id) FROM t"
    reader.run(query)
    db.run("ALTER DOMAIN key SET DEFAULT snowflake_next('leaf')")
    assert "has layout leaf" in reader.expect_error("22023", query).message_primary
    db.run("ALTER TABLE t ALTER id SET DEFAULT snowflake_next('js53')")
    assert "has layout js53" in reader.expect_error("22023", query).message_primary


@pytest.mark.parametrize(
    "condition",
    [
        "snowflake_time(id, $1) > '2026-01-01'",
        "id > snowflake_min('2026-01-01', $1)",
        "snowflake_between(id, '2026-01-01', 'infinity', $1)",
    ],
)
@pytest.mark.parametrize("plan_mode", ["force_custom_plan", "force_generic_plan"])
def test_layout_passed_as_a_parameter_is_checked(db, condition, plan_mode):
    db.run(f"{SETUP}; SET plan_cache_mode = {plan_mode}")
    db.run(f"PREPARE q (varchar) AS SELECT count(*) FROM posts WHERE {condition}")
    assert db.fetch_value("EXECUTE q('js53')") == 3
    db.expect_error("22023", "EXECUTE q('default')")


def test_subquery_is_not_checked_against_the_outer_table(db):
    db.run(f"{SETUP}; CREATE TABLE other (id bigint DEFAULT snowflake_next(), n int); INSERT INTO other (n) VALUES (1)")
    recent = f"snowflake_time(id, 'js53') > {RECENT} AND snowflake_between(id, {RECENT}, 'infinity', 'js53')"
    assert db.fetch_value(f"SELECT EXISTS (SELECT FROM posts WHERE posts.n = other.n AND {recent}) FROM other")


def test_stored_expressions_in_another_layout_are_evaluated_and_restored(db, restore):
    db.run("""
        CREATE TABLE t (id bigint, at timestamptz GENERATED ALWAYS AS (snowflake_time(id)) STORED,
            CHECK (snowflake_time(id) < '2030-01-01')) PARTITION BY RANGE (snowflake_time(id));
        CREATE TABLE t_rest PARTITION OF t DEFAULT;
        CREATE INDEX ON t (snowflake_machine(id)) WHERE id > snowflake_min('2021-01-01');
        INSERT INTO t VALUES (1), (snowflake_next('js53'));
        CREATE VIEW times AS SELECT snowflake_time(id) FROM t;
        CREATE MATERIALIZED VIEW old_rows AS SELECT id FROM t WHERE snowflake_time(id)::date < '2025-01-01';
        ALTER TABLE t ALTER id SET DEFAULT snowflake_next('js53')""")
    db.expect_error("22023", "REFRESH MATERIALIZED VIEW old_rows")
    restored_db = restore()
    restored_db.run("INSERT INTO t DEFAULT VALUES; SET constraint_exclusion = on")
    counts = restored_db.fetch_row("SELECT count(*), (SELECT count(*) FROM old_rows) FROM t WHERE id > 0")
    assert counts == (3, 2)
    restored_db.expect_error("22023", "TABLE times")


@pytest.mark.parametrize(
    "change",
    [
        "ALTER id SET DEFAULT snowflake_next('twitter')",
        "ALTER id DROP DEFAULT, ALTER id SET DEFAULT snowflake_next('twitter')",
        "ALTER n TYPE text, ALTER id SET DEFAULT snowflake_next('twitter')",
    ],
)
@pytest.mark.parametrize("column", ["snowflake_serial", "bigint DEFAULT snowflake_next()"])
def test_new_default_cannot_change_the_layout_of_existing_ids(db, column, change):
    db.run(f"CREATE TABLE t (n int, id {column}); INSERT INTO t VALUES (0, 1)")
    with db.transaction(force_rollback=True):
        db.run(f"ALTER TABLE t {change}")
    db.run("INSERT INTO t (n) VALUES (-1)")
    assert "contains IDs in layout default" in db.expect_error("22023", f"ALTER TABLE t {change}").message_primary
    db.run("ALTER TABLE t ALTER id SET DEFAULT snowflake_next(3, 4)")
    db.run("ALTER TABLE t ADD other snowflake_serial DEFAULT snowflake_next('twitter')")


@pytest.mark.parametrize(
    "statements",
    [
        "CREATE TABLE child PARTITION OF parent (id DEFAULT snowflake_next()) DEFAULT",
        "CREATE TABLE child PARTITION OF parent DEFAULT; ALTER TABLE child ALTER id SET DEFAULT snowflake_next()",
        "CREATE TABLE child (id bigint DEFAULT snowflake_next()); ALTER TABLE parent ATTACH PARTITION child DEFAULT",
        "CREATE TABLE base (LIKE parent INCLUDING ALL); CREATE TABLE child (id bigint DEFAULT snowflake_next()) "
        "INHERITS (base)",
    ],
)
def test_child_table_cannot_have_a_different_layout_from_its_parent(db, statements):
    db.run("CREATE TABLE parent (id bigint DEFAULT snowflake_next('twitter')) PARTITION BY RANGE (id)")
    assert "its parent table has layout twitter" in db.expect_error("22023", statements).message_primary
    db.run(statements.replace("snowflake_next()", "snowflake_next(1, 2, 'twitter')"))


@pytest.mark.parametrize("change", ["ALTER TABLE ONLY parent", "ALTER TABLE parent"])
def test_new_default_of_a_parent_cannot_change_the_layout_of_a_partition(db, change):
    db.run("""CREATE TABLE parent (id bigint) PARTITION BY RANGE (id);
              CREATE TABLE child PARTITION OF parent (id DEFAULT snowflake_next('js53')) DEFAULT;
              INSERT INTO child DEFAULT VALUES""")
    db.expect_error("22023", f"{change} ALTER id SET DEFAULT snowflake_next()")
    db.expect_error("22023", "SELECT snowflake_adopt('parent', 'id')")
    db.run("SELECT snowflake_adopt('parent', 'id', 'js53')")


def test_partition_with_a_conflicting_layout_can_be_detached(db):
    db.run("""CREATE TABLE parent (id snowflake_serial) PARTITION BY RANGE (id); SET check_function_bodies = off;
              CREATE TABLE child PARTITION OF parent (id DEFAULT snowflake_next('twitter')) DEFAULT;
              RESET check_function_bodies; INSERT INTO child DEFAULT VALUES""")
    db.run("ALTER TABLE parent DETACH PARTITION child; SELECT snowflake_time(id, 'twitter') FROM child")


def test_new_default_of_a_domain_cannot_change_the_layout_of_existing_ids(db):
    db.run("CREATE DOMAIN key AS bigint DEFAULT snowflake_next(); CREATE TABLE t (id key)")
    db.run("INSERT INTO t DEFAULT VALUES")
    db.expect_error("22023", "ALTER DOMAIN key SET DEFAULT snowflake_next('twitter')")
    db.run("ALTER DOMAIN key SET DEFAULT snowflake_next(1, 2)")


def test_expiry_keeps_new_rows_after_the_default_is_replaced(db):
    db.run("""CREATE TABLE t (id bigint DEFAULT snowflake_next()) PARTITION BY RANGE (id);
              SELECT snowflake_partition('t', now(), now() + interval '1 month', '1 month');
              INSERT INTO t DEFAULT VALUES""")
    db.expect_error("22023", "ALTER TABLE t ALTER id SET DEFAULT snowflake_next('twitter')")
    db.run("ALTER TABLE t ALTER id DROP DEFAULT")
    db.expect_error("22023", "SELECT snowflake_expire('t', now() - interval '5 years', layout => 'twitter')")
    db.run("ALTER TABLE t ALTER id SET DEFAULT snowflake_next('twitter')")
    error = db.expect_error("22023", "SELECT snowflake_expire('t', now() - interval '5 years')")
    assert "was not created for layout twitter" in error.message_primary
    assert db.fetch_value("SELECT count(*) FROM t") == 1


def test_adoption_of_large_keys_needs_their_layout(db):
    db.run("CREATE TABLE t (id bigint); INSERT INTO t VALUES (snowflake_next('pgedge'))")
    assert db.fetch_column("SELECT severity FROM snowflake_adopt_check('t', 'id')") == ["error", "info"]
    assert "layout is not known" in db.expect_error("55000", "SELECT snowflake_adopt('t', 'id')").message_primary
    db.run("SELECT snowflake_adopt('t', 'id', 'pgedge')")


def test_adoption_rejects_a_layout_that_conflicts_with_the_column_layout(db):
    db.run("CREATE TABLE t (id bigint DEFAULT snowflake_next()); INSERT INTO t DEFAULT VALUES")
    (problem,) = db.fetch_column("SELECT problem FROM snowflake_adopt_check('t', 'id', 'twitter')")
    assert problem == "contains IDs in layout default, which contradicts layout twitter"
    db.expect_error("22023", "SELECT snowflake_adopt('t', 'id', 'twitter')")


def test_adoption_rejects_a_layout_that_would_decode_sequence_values_as_ids(db):
    db.run("CREATE TABLE t (id bigserial); SELECT setval('t_id_seq', 5e9::bigint); INSERT INTO t DEFAULT VALUES")
    error = db.expect_error("22023", """SELECT snowflake_adopt('t', 'id', '{"epoch": "2026-01-01T00:00:00Z"}')""")
    assert "from a sequence" in error.message_primary
    db.run("SELECT snowflake_adopt('t', 'id')")


def test_partitioning_infers_the_layout_from_a_foreign_key_and_never_assumes_one(db):
    db.run("""CREATE TABLE keys (id bigint PRIMARY KEY DEFAULT snowflake_next('twitter'));
              CREATE TABLE t (key bigint) PARTITION BY RANGE (key); INSERT INTO keys DEFAULT VALUES""")
    partition = "SELECT snowflake_partition('t', now() - interval '1 day', now() + interval '1 day', '1 day')"
    db.expect_error("55000", partition)
    db.run(f"ALTER TABLE t ADD FOREIGN KEY (key) REFERENCES keys; {partition}; INSERT INTO t TABLE keys")
    assert db.fetch_column("SELECT snowflake_expire('t', now() - interval '1 year')") == []


def test_layout_is_inferred_with_any_extension_schema_name(db):
    db.run("""DROP EXTENSION pg_snowflake; CREATE SCHEMA "ids (new)"; CREATE EXTENSION pg_snowflake SCHEMA "ids (new)";
              CREATE TABLE t (id bigint DEFAULT "ids (new)".snowflake_next('pgedge')) PARTITION BY RANGE (id)""")
    db.expect_error("22023", """SELECT "ids (new)".snowflake_expire('t', now(), layout => 'default')""")
    db.expect_error("22023", """SELECT "ids (new)".snowflake_time(id) FROM t""")


@pytest.mark.parametrize("string_type", ["text", "varchar", "varchar(10)"])
def test_layout_is_accepted_as_any_string_type(db, string_type):
    layout = f"'js53'::{string_type}"
    assert db.fetch_value(f"SELECT snowflake_time(snowflake_next({layout}), {layout}) > {RECENT}")
    assert db.fetch_value(f"SELECT snowflake_once('s', 'k', {layout}) < 2 ^ 53")
    db.expect_error("22P02", f"SELECT snowflake_next('js54'::{string_type})")


def test_layout_casts_do_not_make_string_comparisons_ambiguous(db):
    strings = ["'a'", "'a'::text", "'a'::varchar", "'a'::char(1)", "'a'::name"]
    comparisons = [f"{left} {operator} {right}" for left in strings for right in strings for operator in ("=", "<=")]
    assert all(db.fetch_row("SELECT " + ", ".join(comparisons)))
