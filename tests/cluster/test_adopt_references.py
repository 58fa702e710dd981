"""The warnings of snowflake_adopt_check about columns that store the key with no foreign key."""

import re

import pytest

POSTS = "CREATE TABLE posts (id serial PRIMARY KEY, kind text, n int)"
ORDERS = "CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders SELECT FROM generate_series(1, 5000)"
# The keys of `orders`, spread over its range.
SPREAD_KEYS = "SELECT n * 13 FROM generate_series(1, 300) AS n"


def fetch_warnings(db, table="posts", arguments=""):
    """Returns the problem and the fix of each warning, by `table.column`."""
    rows = db.fetch_rows(f"""
        SELECT object, problem, fix FROM snowflake_adopt_check('{table}', 'id' {arguments})
        WHERE severity = 'warning' AND starts_with(problem, 'has no foreign key')""")
    pattern = r"column (.*) of (?:foreign )?table (?:public\.)?(.*)"
    warnings = {re.sub(pattern, r"\2.\1", name): (problem, fix) for name, problem, fix in rows}
    assert len(warnings) == len(rows)
    return warnings


def test_names_that_refer_to_the_key_are_reported(db):
    db.run(f"""
        {POSTS}; ALTER TABLE posts ADD parent_id int; CREATE TABLE linked (topic int REFERENCES posts);
        CREATE TABLE users (id serial PRIMARY KEY, parent_id int); CREATE TABLE blog_posts (id serial PRIMARY KEY);
        CREATE TABLE c (post_id int, "lastPostId" smallint, postid int, post_ids int[], id_post int, post int,
            topic int, thing_id int, thing_type text, object_id int, content_type_id int, parent_post int);
        CREATE TABLE unrelated (signpost int, signpost_id int, user_id int, user_type text, blog_post_id int,
            posts int, post_count int, sort_post int, post int DEFAULT 0, postal_id int, post_id bigint, thing_id int,
            hidden_post_id int REFERENCES users, next_post_id serial, widened_post_id int REFERENCES posts);
        CREATE SCHEMA other CREATE TABLE posts (id serial) CREATE TABLE c (post_id int);
        CREATE SCHEMA third CREATE TABLE c (post_id int); CREATE VIEW v AS TABLE c;
        CREATE TABLE child () INHERITS (c)""")
    warnings = fetch_warnings(db)
    names = "post_id lastPostId postid post_ids id_post post topic thing_id object_id parent_post"
    assert warnings.keys() == {"posts.parent_id", "third.c.post_id", *(f"c.{name}" for name in names.split())}
    assert warnings["c.post_id"] == (
        "has no foreign key and is too narrow for IDs (integer), but may store key public.posts.id: "
        "its name matches table public.posts",
        "If it does, add 'public.c.post_id' to extra_columns.",
    )
    assert "column topic of table public.linked" in warnings["c.topic"][0]
    assert "thing_type" in warnings["c.thing_id"][0]


@pytest.mark.parametrize(
    ("table", "expected", "unrelated"),
    [
        ("blog_entries", "entry_id blog_entry_id blogentry_id", "entrance_id"),
        ("categories", "category category_id", "cat"),
        ("children", "child_id", "chill_id"),
        ("organizations", "org_id", "org"),
        ("c_kinds", "kind_id kind", "other_kind"),
        ("shard_12", "shard_12_id", "shard_1_id shard_123_id"),
    ],
)
def test_name_matches_a_table_by_common_prefix(db, table, expected, unrelated):
    columns = ", ".join(f"{name} int" for name in f"{expected} {unrelated}".split())
    db.run(f"CREATE TABLE {table} (id serial); CREATE TABLE c ({columns})")
    assert fetch_warnings(db, table).keys() == {f"c.{name}" for name in expected.split()}


def test_own_table_decides_between_tables_that_match_equally(db):
    for name in ("artist", "label", "event"):
        db.run(f"CREATE TABLE {name}_types (id serial PRIMARY KEY); CREATE TABLE {name}s (type_id int)")
    db.run("""CREATE TABLE c (type_id int); ALTER TABLE labels ADD FOREIGN KEY (type_id) REFERENCES label_types;
              ALTER TABLE events ADD FOREIGN KEY (type_id) REFERENCES event_types""")
    assert list(fetch_warnings(db, "artist_types")) == ["artists.type_id"]


def test_each_narrow_type_is_reported_with_a_fix_that_works(db):
    narrow_types = ["smallint", "int[]", "real", "float8", "numeric(18)", "varchar(12)", "char(12)[]", "code", "small"]
    db.run(f'{POSTS}; CREATE DOMAIN code AS varchar(8); CREATE DOMAIN small AS int; CREATE SCHEMA "A b"')
    for index, type_name in enumerate([*narrow_types, "bigint", "numeric", "varchar(19)", "text", "uuid"]):
        db.run(f"""CREATE TABLE "A b"."T's {index}" ("Post ID" {type_name})""")
    names = [f'"A b"."T\'s {index}".Post ID' for index in range(len(narrow_types))]
    assert list(fetch_warnings(db, arguments=", 'js53'")) == [name for name in names if name not in names[3:5]]

    warnings = fetch_warnings(db)
    assert list(warnings) == names
    extra_column, *statements = (fix for _, fix in warnings.values())
    for statement in statements:
        db.run(statement.removeprefix("If it does, run: "))
    arguments = re.sub("If it does, add (.*) to extra_columns.", r", extra_columns => ARRAY[\1]", extra_column)
    assert fetch_warnings(db, arguments=arguments) == {}


def test_fix_keeps_fractions_and_is_a_statement_only_if_postgresql_accepts_it(db):
    db.run(f"""{POSTS}; CREATE TABLE exact (post_id numeric(9, 1)); INSERT INTO exact VALUES (1.5);
        CREATE TABLE secured (post_id real); CREATE POLICY p ON secured USING (post_id > 0);
        CREATE TABLE parted (post_id real) PARTITION BY LIST (post_id);
        CREATE TABLE parent (post_id real); CREATE TABLE child () INHERITS (parent); CREATE VIEW v AS TABLE child""")
    fixes = {name: fix for name, (_, fix) in fetch_warnings(db).items()}
    db.run(fixes.pop("exact.post_id").removeprefix("If it does, run: "))
    assert db.fetch_value("SELECT post_id::text FROM exact") == "1.5"
    assert ["change its type to bigint. Drop" in fix for fix in fixes.values()] == [True] * 3


@pytest.mark.parametrize("reference", ["FOREIGN KEY (post, n) REFERENCES a", "post_id int REFERENCES a (post_id)"])
def test_foreign_key_between_two_holders_of_the_key_does_not_hide_it(db, reference):
    db.run(f"""{POSTS}; CREATE TABLE a (post_id int UNIQUE, n int, PRIMARY KEY (post_id, n));
               CREATE TABLE b (post int, n int, {reference})""")
    assert "a.post_id" in fetch_warnings(db)


def test_column_that_a_holder_of_the_key_references_is_reported(db):
    db.run(f"{POSTS}; CREATE TABLE slots (a int UNIQUE); CREATE TABLE c (b int REFERENCES posts REFERENCES slots (a))")
    ((name, (problem, _)),) = fetch_warnings(db).items()
    assert name == "slots.a" and problem.endswith("public.c.b stores that key and references it")


def test_copies_of_the_key_table_are_reported(db):
    db.run("""
        CREATE TABLE t (id serial PRIMARY KEY, title text, body text, origin int REFERENCES t);
        CREATE TABLE historical_t (id integer, title text, body text, history_id serial, history_date date);
        CREATE TABLE backup (LIKE t); CREATE SCHEMA audit CREATE TABLE t (LIKE public.t INCLUDING INDEXES, at date);
        CREATE TABLE t_kinds (id int PRIMARY KEY, title text, body text); CREATE TABLE t_log (id int, message text);
        CREATE TABLE u (id serial, title text, body text, at date, author text); CREATE TABLE u_backup (LIKE u)""")
    warnings = fetch_warnings(db, "t")
    assert warnings.keys() == {"historical_t.id", "backup.id", "backup.origin", "audit.t.id", "audit.t.origin"}
    assert warnings["historical_t.id"][0].endswith("its table has 3 of the 4 columns of public.t")


def test_each_column_is_reported_once_and_for_its_own_keys_layout(db):
    db.run(f"""{POSTS}; CREATE TABLE users (id bigint PRIMARY KEY DEFAULT snowflake_next('js53'));
               CREATE TABLE c (thing_id int, thing_type text, user_id float8, post_id float8, last_user_id real)""")
    warnings = fetch_warnings(db, arguments=", extra_columns => '{users.id}'")
    assert warnings.keys() == {"c.thing_id", "c.post_id", "c.last_user_id"}
    assert "key public.users.id" in warnings["c.last_user_id"][0]


@pytest.mark.parametrize("analyze", ["ANALYZE", ""])
def test_values_confirm_or_refute_a_weak_name(db, analyze):
    db.run(f"""{ORDERS}; CREATE TABLE refunds (parent_order int, first_order int, sort_order int, "order" int,
                   external_order_id varchar(12), last_order_id real, order_id int, old_order_ids int[])""")
    by_name = {"parent_order", "order", "external_order_id", "last_order_id", "order_id", "old_order_ids"}
    assert fetch_warnings(db, "orders").keys() == {f"refunds.{name}" for name in by_name}

    db.run(f"""INSERT INTO refunds SELECT id, id, id % 50, id + 9000, 'ord_' || id, id, -id, ARRAY[id, NULL]
               FROM ({SPREAD_KEYS}) AS keys (id); {analyze}""")
    warnings = fetch_warnings(db, "orders")
    expected = {"parent_order", "first_order", "last_order_id", "order_id", "old_order_ids"}
    assert warnings.keys() == {f"refunds.{name}" for name in expected}
    assert re.search(r"matches table public.orders, and (\d+) of \1 sampled", warnings["refunds.first_order"][0])


def test_values_alone_must_cover_a_dense_key_or_avoid_its_gaps(db):
    db.run(f"""{ORDERS}; CREATE TABLE c (a int, quantity int, price int, line int UNIQUE, user_id int);
               CREATE TABLE users (id serial PRIMARY KEY);
               INSERT INTO c SELECT n, n % 100, n * 0.7, n, n FROM generate_series(1, 5000) AS n; ANALYZE""")
    assert list(fetch_warnings(db, "orders")) == ["c.a"]

    db.run("""DELETE FROM orders WHERE id % 3 = 0; TRUNCATE c;
              INSERT INTO c (a, price) SELECT id, id + 1 FROM orders WHERE id < 3000; ANALYZE""")
    assert list(fetch_warnings(db, "orders")) == ["c.a"]


def test_partitioned_tables_are_sampled_and_probed(db):
    db.run(f"""
        CREATE TABLE orders (id serial PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE o1 PARTITION OF orders DEFAULT;
        CREATE TABLE c (first_order int) PARTITION BY LIST (first_order); CREATE TABLE c1 PARTITION OF c DEFAULT;
        INSERT INTO orders SELECT FROM generate_series(1, 5000); INSERT INTO c {SPREAD_KEYS}""")
    assert list(fetch_warnings(db, "orders")) == ["c.first_order"]


def test_values_that_the_caller_cannot_read_are_not_used(db, connect):
    db.run(
        f"{ORDERS}; GRANT CREATE ON SCHEMA public TO bob; CREATE TABLE c (first_order int); INSERT INTO c {SPREAD_KEYS}"
    )
    bob = connect("bob")
    bob.run(f"CREATE TABLE private (first_order int); INSERT INTO private {SPREAD_KEYS}; ANALYZE private")
    assert list(fetch_warnings(db, "orders")) == ["c.first_order"]
    assert fetch_warnings(bob, "orders") == {}
    db.run("ALTER TABLE c ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON c USING (true)")
    assert list(fetch_warnings(connect("postgres"), "orders")) == ["private.first_order"]


def test_sampling_runs_a_tables_functions_only_as_its_owner(db, connect):
    db.run(f"""
        {ORDERS}; CREATE TABLE c (first_order int); INSERT INTO c {SPREAD_KEYS}; GRANT SELECT ON orders, c TO bob;
        CREATE FUNCTION check_role() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN 1 / (current_user = ''alice'')::int; END';
        CREATE INDEX ON c ((first_order + check_role())); CREATE INDEX ON orders (id) WHERE id > check_role()""")
    assert list(fetch_warnings(connect("postgres"), "orders")) == ["c.first_order"]
    assert connect("bob").fetch_value("SELECT pgsnowflake.sample_column('c'::regclass, 'first_order')") is None


def test_sampling_skips_a_locked_table_and_reads_few_rows(db, connect):
    db.run(f"""{ORDERS}; CREATE TABLE locked (parent_order int); INSERT INTO locked VALUES (-1);
               CREATE TABLE large (parent_order int) WITH (autovacuum_enabled = off);
               INSERT INTO large SELECT generate_series(1, 50000);
               CREATE TABLE unindexed AS TABLE orders""")
    connect().run("BEGIN; LOCK locked")
    db = connect()
    db.run("BEGIN; SET LOCAL statement_timeout = '10 s'")
    assert fetch_warnings(db, "orders").keys() == {"large.parent_order", "locked.parent_order"}
    assert db.fetch_row("SELECT * FROM pgsnowflake.find_key_range('unindexed', 'id')") == (None, None)
    assert db.fetch_value("SELECT pg_stat_get_xact_tuples_returned('large'::regclass)") < 2000


def test_extension_members_are_not_reported(db, connect):
    db.run(f"{POSTS}; CREATE TABLE member (post_id int)")
    assert list(fetch_warnings(db)) == ["member.post_id"]
    connect("postgres").run("ALTER EXTENSION pg_snowflake ADD TABLE member")
    assert fetch_warnings(db) == {}
