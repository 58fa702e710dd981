"""snowflake_adopt_check, and the errors and warnings that snowflake_adopt raises for its findings."""

import pytest

from harness import wait_until
from harness.cluster import VERSION

ADOPT = "SELECT snowflake_adopt('posts', 'id')"
CHECK = "SELECT severity, object, problem, fix FROM snowflake_adopt_check('posts', 'id')"
POSTS = "CREATE TABLE posts (id serial PRIMARY KEY, kind text, n int)"
BIGINT_POSTS = "CREATE TABLE posts (id bigserial, kind text)"
PARTITIONED_POSTS = f"""{BIGINT_POSTS} PARTITION BY RANGE (id);
                        CREATE TABLE low PARTITION OF posts FOR VALUES FROM (0) TO (1000)"""


def build_function(body, signature="() RETURNS void", declare=""):
    return f"CREATE FUNCTION f{signature} LANGUAGE plpgsql AS $$ DECLARE {declare} BEGIN {body}; END $$"


def build_trigger(body, declare=""):
    create_function = build_function(f"{body}; RETURN NEW", "() RETURNS trigger", declare)
    return f"{create_function}; CREATE TRIGGER g BEFORE INSERT ON posts FOR EACH ROW EXECUTE FUNCTION f()"


def fetch_findings(db, severity):
    rows = db.fetch_rows(CHECK)
    return [f"{object_name} {problem}" for row_severity, object_name, problem, _ in rows if row_severity == severity]


@pytest.mark.parametrize(
    ("sqlstate", "expected_text", "setup"),
    [
        ("23514", "constraint small", f"{POSTS}; ALTER TABLE posts ADD CONSTRAINT small CHECK (id < 2147483647)"),
        ("23514", "posts_check", f"{POSTS}; ALTER TABLE posts ADD CHECK (kind IS NOT NULL AND id < 1e10)"),
        ("23514", "posts_id_check", f"{POSTS}; ALTER TABLE posts ADD CHECK (id % 2 = 1)"),
        ("23514", "c_post_check", f"{POSTS}; CREATE TABLE c (post bigint REFERENCES posts CHECK (post < 1e9))"),
        ("23514", "index public.narrow", f"{BIGINT_POSTS}; CREATE INDEX narrow ON posts ((id::int))"),
        ("23514", "column copy", f"{BIGINT_POSTS}; ALTER TABLE posts ADD copy int GENERATED ALWAYS AS (id) STORED"),
        ("23514", "domain public.d", "CREATE DOMAIN d AS bigint CHECK (VALUE < 1e9); CREATE TABLE posts (id d)"),
        ("23514", "table public.posts has no partition", PARTITIONED_POSTS),
        (
            "23514",
            "table public.c has no partition",
            f"""{POSTS}; CREATE TABLE c (post bigint REFERENCES posts) PARTITION BY RANGE (post);
                CREATE TABLE low PARTITION OF c FOR VALUES FROM (0) TO (1000)""",
        ),
        ("42883", "view public.v", f"{POSTS}; CREATE VIEW v AS SELECT chr(id) FROM posts; CREATE VIEW w AS TABLE v"),
        (
            "42883",
            "materialized view public.m",
            f"{POSTS}; CREATE VIEW v AS TABLE posts; CREATE MATERIALIZED VIEW m AS SELECT current_date + id FROM v",
        ),
        ("42883", "table public.posts", f"{POSTS}; CREATE STATISTICS s ON chr(id) FROM posts"),
        ("42883", "policy p", f"{POSTS}; CREATE POLICY p ON posts USING (chr(id) <> '')"),
        ("42883", "table public.posts", f"{POSTS}; ALTER TABLE posts ADD CHECK (chr(id) <> '')"),
        (
            "2BP01",
            "view public.v",
            """CREATE TABLE posts (id bigint GENERATED ALWAYS AS IDENTITY);
               CREATE VIEW v AS SELECT currval('posts_id_seq')""",
        ),
        (
            "42883",
            "view b.v",
            f"""{POSTS}; CREATE SCHEMA a CREATE TABLE o (p int REFERENCES public.posts) CREATE VIEW v AS TABLE o;
                CREATE SCHEMA b CREATE TABLE o (p int REFERENCES public.posts) CREATE VIEW v AS SELECT chr(p) FROM o""",
        ),
        ("55000", "publication p", f"{POSTS}; CREATE PUBLICATION p FOR TABLE posts"),
        (
            "55000",
            "publication p sends public.c",
            f"{POSTS}; CREATE TABLE c (post int REFERENCES posts); CREATE PUBLICATION p FOR TABLE c",
        ),
        ("22023", "contains 9000000000000000000", f"{BIGINT_POSTS}; INSERT INTO posts VALUES (9e18)"),
        ("0A000", "rule r", f"{POSTS}; CREATE RULE r AS ON DELETE TO posts WHERE OLD.id = 1 DO INSTEAD NOTHING"),
    ],
)
def test_certain_failure_is_an_error_finding_and_fails_adoption(db, schema, sqlstate, expected_text, setup):
    db.run(setup)
    before = schema()
    (error,) = fetch_findings(db, "error")
    assert expected_text in error and expected_text in db.expect_error(sqlstate, ADOPT).message_primary
    assert schema() == before


@pytest.mark.parametrize(
    ("expected_text", "setup"),
    [
        ("in some rows", f"{POSTS}; ALTER TABLE posts ADD CHECK (kind IS NOT NULL OR id < 1000)"),
        ("only a default partition", f"{PARTITIONED_POSTS}; CREATE TABLE rest PARTITION OF posts DEFAULT"),
        ("column post of table public.c", f"{POSTS}; CREATE TABLE c (post bigint DEFAULT currval('posts_id_seq'))"),
        ("constraint old_id_check", f"{POSTS}; CREATE TABLE old (CHECK (id < 1000)) INHERITS (posts)"),
        (
            "only the rows that the policies",
            f"""{POSTS}; CREATE MATERIALIZED VIEW m AS TABLE posts;
                ALTER TABLE posts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""",
        ),
    ],
)
def test_possible_failure_is_a_warning_finding_that_adoption_raises(db, expected_text, setup):
    db.run(setup)
    (warning,) = fetch_findings(db, "warning")
    assert expected_text in warning and fetch_findings(db, "error") == []
    raised_warnings = db.collect_warnings(ADOPT)
    assert [message.split("such as")[0] for message in raised_warnings] == [warning.split("such as")[0]]


def test_compatible_objects_produce_no_error_or_warning(db):
    db.run(f"""
        {POSTS}; CREATE TABLE users (id serial PRIMARY KEY);
        ALTER TABLE posts ADD parent_id int REFERENCES posts CHECK (parent_id < id), ADD CHECK (id > 0);
        CREATE INDEX ON posts ((id % 10)) WHERE id > 5;
        CREATE TABLE c (post_id bigint, signpost int, user_id int, hidden_post_id int REFERENCES users);
        CREATE TABLE by_hash (post bigint REFERENCES posts) PARTITION BY HASH (post);
        CREATE TABLE even PARTITION OF by_hash FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF by_hash FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE FUNCTION whole(posts) RETURNS text LANGUAGE sql AS 'SELECT $1.kind';
        CREATE VIEW v AS SELECT id, kind, count(*) FROM posts GROUP BY id;
        CREATE VIEW w AS SELECT id, whole(posts) FROM posts;
        {build_trigger("/* nextval('posts_id_seq') */ NEW.kind := NEW.id -- an integer" + chr(10))};
        CREATE SCHEMA other; CREATE TABLE other.posts (id serial); CREATE TABLE other.c (post_id int);
        CREATE FUNCTION other.f() RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('other.posts_id_seq') $$""")
    assert fetch_findings(db, "error") == [] == fetch_findings(db, "warning") == db.collect_warnings(ADOPT)


def test_check_lists_each_rewrite_with_its_size_and_has_no_side_effects(db, connect, schema):
    db.run(f"""{POSTS}; CREATE TABLE c (post int REFERENCES posts); CREATE TABLE wide (post bigint REFERENCES posts);
               INSERT INTO posts SELECT FROM generate_series(1, 10000); CREATE MATERIALIZED VIEW m AS TABLE c""")
    # Since PostgreSQL 19, a scan can create the visibility map.
    db.run("VACUUM posts")
    before, size = schema(), db.fetch_value("SELECT pg_size_pretty(pg_total_relation_size('posts'))")
    connect().run("BEGIN; INSERT INTO c VALUES (1)")
    db.run("BEGIN")
    info_findings = fetch_findings(db, "info")
    assert info_findings[0] == f"table public.posts will be rewritten: {size} with its indexes"
    other_objects = sorted(line.split(" will")[0] for line in info_findings[1:-1])
    assert other_objects == ["materialized view public.m", "table public.c"]
    assert db.fetch_value("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384") == 0
    db.run("COMMIT")
    assert schema() == before
    db.expect_error("55000", "SELECT snowflake_last()")


def test_any_role_can_run_the_check_in_a_read_only_transaction(db, connect):
    db.run(f"{POSTS}; ALTER TABLE posts ADD CHECK (id > 0)")
    bob = connect("bob")
    bob.run("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")
    assert "table public.posts belongs to alice, and must change too" in fetch_findings(bob, "error")
    assert "could not be tried" in str(fetch_findings(bob, "info"))


def test_published_key_is_adopted_only_after_its_subscriber(cluster_factory):
    publisher = cluster_factory.create_server({"wal_level": "logical"})
    subscriber = cluster_factory.create_server({"pg_snowflake.machine": 2}).connect()
    db = publisher.connect()
    db.run(f"{POSTS}; INSERT INTO posts DEFAULT VALUES; CREATE PUBLICATION p FOR ALL TABLES")
    subscriber.run(POSTS)
    subscriber.run(f"CREATE SUBSCRIPTION s CONNECTION 'host={publisher.base_directory} dbname=postgres' PUBLICATION p")
    wait_until(lambda: subscriber.fetch_column("SELECT id FROM posts"))
    assert "subscribers_ready" in db.expect_error("55000", ADOPT).message_hint
    subscriber.run("ALTER SUBSCRIPTION s SET (binary = true)")
    assert "is binary" in fetch_findings(subscriber, "warning")[0]
    subscriber.run(f"ALTER SUBSCRIPTION s SET (binary = false); {ADOPT}")
    db.run("SELECT snowflake_adopt('posts', 'id', subscribers_ready => true)")
    new_id = db.fetch_value("INSERT INTO posts DEFAULT VALUES RETURNING id")
    wait_until(lambda: subscriber.fetch_column("SELECT id FROM posts ORDER BY id") == [1, new_id])


def test_missing_privileges_are_reported_as_warnings(db, connect):
    db.run(f"{POSTS}; GRANT INSERT (kind) ON posts TO bob")
    connect("postgres").run(f"""
        REVOKE EXECUTE ON FUNCTION snowflake_next() FROM PUBLIC; GRANT EXECUTE ON FUNCTION snowflake_next() TO alice;
        {build_trigger("NULL")}""")
    function_warning, default_warning = fetch_findings(db, "warning")
    assert "would fail for bob" in default_warning and "f() belongs to another role" in function_warning


def test_lock_count_is_estimated_and_compared_with_the_lock_table(cluster_factory):
    server = cluster_factory.create_server()
    db = server.connect()
    db.run(POSTS)

    def add_tables(numbers):
        for n in numbers:
            db.run(f"CREATE TABLE c{n} (post int REFERENCES posts, body text); CREATE VIEW v{n} AS TABLE c{n}")

    def find_lock_findings():
        return [row for row in db.fetch_rows(CHECK) if row[1] == "setting max_locks_per_transaction"]

    add_tables(range(16))
    assert find_lock_findings() == []
    with db.transaction(force_rollback=True):
        db.run(ADOPT)
        lock_count = db.fetch_value("SELECT count(DISTINCT (relation, classid, objid)) FROM pg_locks")

    server.configure({"max_locks_per_transaction": 10, "max_connections": 10})
    server.restart()
    db = server.connect()
    ((severity, _, problem, _),) = find_lock_findings()
    assert severity == "warning" and int(problem.split()[-1]) == pytest.approx(lock_count, rel=0.15)
    add_tables(range(16, 130 if VERSION < 19 else 30))
    assert [severity for severity, *_ in find_lock_findings()] == ["error"]
    assert "max_locks_per_transaction" in db.expect_error("53200", ADOPT).message_primary
