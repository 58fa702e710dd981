"""The check's analysis of views, policies, triggers and functions.

Most cases have a probe: a statement that works before the adoption, and shows afterwards whether a finding was real.
"""

import re

import psycopg
import pytest

ADOPT = "SELECT snowflake_adopt('posts', 'id')"
CHECK = "SELECT severity, object, problem, fix FROM snowflake_adopt_check('posts', 'id') WHERE severity <> 'info'"
POSTS = "CREATE TABLE posts (id serial PRIMARY KEY, kind text DEFAULT '1.2', n int DEFAULT 1)"
INSERT = "INSERT INTO posts DEFAULT VALUES"
CALL = f"{INSERT}; SELECT * FROM f()"
OK = "CREATE FUNCTION ok(value int) RETURNS boolean LANGUAGE sql AS 'SELECT value > 0'"


def build_function(body, signature="f() RETURNS void", declare=""):
    return f"CREATE FUNCTION {signature} LANGUAGE plpgsql AS $$ DECLARE {declare} BEGIN {body}; END $$"


def build_sql_function(body, signature):
    return f"CREATE FUNCTION {signature} LANGUAGE sql AS $$ {body} $$"


def build_trigger(body, declare="", event="BEFORE INSERT ON posts FOR EACH ROW", arguments=""):
    create_function = build_function(f"{body}; RETURN NEW", "f() RETURNS trigger", declare)
    return f"{create_function}; CREATE TRIGGER g {event} EXECUTE FUNCTION f({arguments})"


def build_cases(cases):
    """Each case is the expected text, the probe, and the statements that create the objects."""
    return [pytest.param(text, probe, "; ".join([POSTS, *setup]), id=text) for text, probe, *setup in cases]


def fetch_only_finding(db, severity):
    """Returns the object and the problem as one text, and the fix."""
    ((_, object_name, problem, fix),) = [row for row in db.fetch_rows(CHECK) if row[0] == severity]
    return f"{object_name} {problem}", fix


FIXABLE_ERRORS = [
    (
        "f() does not work with a bigint: function ok(bigint) does not exist (line 1)",
        CALL,
        OK,
        build_function("PERFORM ok(id) FROM posts"),
    ),
    ("parameter value of function public.ok(integer)", INSERT, OK, build_trigger("PERFORM ok(NEW.id)")),
    (
        "public.ok(value => bigint) does not exist",
        CALL,
        OK,
        build_sql_function("SELECT public.ok(value => p.id) FROM (SELECT * FROM posts) AS p", "f() RETURNS boolean"),
    ),
    (
        "view public.v does not work",
        f"{INSERT}; TABLE w",
        OK,
        "CREATE VIEW u AS TABLE posts",
        "CREATE VIEW v AS SELECT ok(id) FROM u; CREATE VIEW w AS TABLE v",
    ),
    (
        "policy p on table public.posts does not work",
        INSERT,
        OK,
        "CREATE POLICY p ON posts USING (ok(id))",
        "ALTER TABLE posts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    ),
    (
        "trigger g on table public.posts does not work",
        INSERT,
        OK,
        build_trigger("NULL", event="AFTER INSERT ON posts FOR EACH ROW WHEN (ok(NEW.id))"),
    ),
    (
        "function outer_call(unknown, bigint) does not exist",
        INSERT,
        OK,
        build_function(
            "copy := $2; PERFORM ok(copy); RETURN copy",
            "outer_call(text, int, int DEFAULT 3) RETURNS int",
            "copy int4;",
        ),
        build_trigger("PERFORM outer_call('a', NEW.id)"),
    ),
    (
        "procedure p(bigint",
        INSERT,
        "CREATE PROCEDURE p(a int, INOUT b text) LANGUAGE sql AS 'SELECT a::text'",
        build_trigger("CALL p(NEW.id, t)", "t text;"),
    ),
    (
        "ok(bigint) does not exist (line 1); puts",
        CALL,
        OK,
        build_function("PERFORM ok(x)", declare="x posts.id%TYPE := max(id) FROM posts;"),
    ),
    (
        "function ok(bigint)",
        CALL,
        OK,
        build_function("FOR r IN c LOOP PERFORM ok(r.id); END LOOP", declare="c CURSOR FOR SELECT * FROM posts;"),
    ),
    (
        "public.posts.id in parameter value",
        INSERT,
        OK,
        build_trigger("PERFORM ok(id) FROM added", event="AFTER INSERT ON posts REFERENCING NEW TABLE AS added"),
    ),
    ("in variable x, of type integer", INSERT, build_trigger("x := NEW.id", "x INTEGER;")),
    ("in variable ids, of type integer[]", INSERT, build_trigger("NULL", "ids int[] := ARRAY[NEW.id];")),
    (
        "column thing of table public.audit",
        INSERT,
        "CREATE TABLE audit (note text, thing int)",
        build_trigger("INSERT INTO public.audit VALUES ('a', NEW.id), ('b', 1)"),
    ),
    (
        "column id of table public.history",
        INSERT,
        "CREATE TABLE history (id int, kind text, n int, history_id serial)",
        build_trigger("INSERT INTO history SELECT NEW.*"),
    ),
    ("column n of table public.posts", INSERT, build_trigger("NEW.n := NEW.id")),
    (
        "in variable parent",
        f"{INSERT}; INSERT INTO c SELECT max(id) FROM posts",
        "CREATE TABLE c (post int REFERENCES posts)",
        build_trigger(
            "EXECUTE format('SELECT ($1).%I', TG_ARGV[1]) INTO parent USING NEW",
            "parent integer;",
            "BEFORE INSERT ON c FOR EACH ROW",
            "'é', post",
        ),
    ),
    (
        "would return bigint for id, which must be integer",
        CALL,
        "CREATE TYPE pair AS (kind text, id int)",
        build_function("RETURN QUERY SELECT kind, id FROM posts ORDER BY 2", "f() RETURNS SETOF pair"),
    ),
    (
        "would return bigint for post,",
        CALL,
        build_function(
            r"RETURN QUERY SELECT 0, '\1'; RETURN QUERY SELECT id, kind FROM posts",
            "f() RETURNS TABLE (post int, label text)",
        ),
    ),
    (
        "would return bigint for its result",
        CALL,
        build_function("RETURN QUERY SELECT id FROM posts", "f() RETURNS SETOF int"),
    ),
    (
        "view public.v fails for a new public.posts.id: bigint out of range",
        INSERT,
        "CREATE VIEW v AS SELECT id * 100 + 1 FROM posts",
    ),
    (
        "view public.v does not work with a bigint: function public.ok",
        f"{INSERT}; TABLE v",
        OK,
        build_sql_function("TABLE posts", "list_posts() RETURNS SETOF posts"),
        "CREATE VIEW v AS SELECT ok((list_posts()).id)",
    ),
    (
        "index public.i does not work",
        INSERT,
        "CREATE MATERIALIZED VIEW m AS TABLE posts; CREATE INDEX i ON m (chr(id))",
    ),
    (
        "materialized view public.m does not work",
        INSERT,
        "CREATE VIEW v AS TABLE posts; CREATE MATERIALIZED VIEW m AS SELECT current_date + id FROM v",
    ),
]


@pytest.mark.parametrize(("expected_text", "probe", "setup"), build_cases(FIXABLE_ERRORS))
def test_error_has_a_fix_that_works_before_and_after_the_adoption(db, expected_text, probe, setup):
    db.run(f"{setup}; {probe}")
    text, fix = fetch_only_finding(db, "error")
    assert expected_text in text
    with pytest.raises(psycopg.Error, match="cannot adopt"):
        db.run(ADOPT)
    db.run(fix)
    db.run(probe)
    assert db.fetch_rows(CHECK) == []
    db.run(ADOPT)
    db.run(probe)


OTHER_ERRORS = [
    ("which will be dropped (line 1)", "2BP01", build_function("ALTER SEQUENCE posts_id_seq RESTART")),
    ("function chr(bigint) does not exist", "42883", build_function("PERFORM chr(id) FROM posts")),
    ("policy p", "42883", "CREATE POLICY p ON posts USING (chr(id) <> '')"),
    ("advisory_xact_lock(integer, bigint)", "42883", build_trigger("PERFORM pg_advisory_xact_lock(1, NEW.id)")),
    ("passes public.posts.id to function chr", "22003", build_trigger("x := NEW.id; PERFORM chr(x)", "x int;")),
    (
        "compares public.posts.id with an integer[]",
        "22003",
        "CREATE TABLE c (tags int[]); " + build_trigger("x := NEW.id; PERFORM FROM c WHERE tags @> ARRAY[x]", "x int;"),
    ),
    (
        "operator does not exist: !!! bigint",
        "42883",
        f"{OK}; CREATE OPERATOR !!! (function = ok, rightarg = int); {build_trigger('PERFORM !!! NEW.id')}",
    ),
    ("in a cast, of type integer", "22003", build_trigger("PERFORM NEW.id::int")),
    ("character varying(20)", "22003", build_trigger("x := 'POST-' || NEW.id", "x varchar(20);")),
    (
        "recursive query",
        "42804",
        build_function("PERFORM (WITH RECURSIVE r AS (SELECT 1 UNION SELECT id FROM posts, r) SELECT count(*) FROM r)"),
    ),
    (
        "would return integer for id, which must be bigint",
        "42804",
        build_function("RETURN QUERY SELECT 0, 'a', 1", "f() RETURNS SETOF posts"),
    ),
    (
        "would return bigint for id",
        "42804",
        "CREATE TYPE pair AS (id int, kind text)",
        build_function(
            "FOR r IN SELECT id, kind FROM posts LOOP RETURN NEXT r; END LOOP", "f() RETURNS SETOF pair", "r record;"
        ),
    ),
    (
        "uses sequence public.posts_id_seq, which will be dropped",
        "2BP01",
        build_trigger("NEW.id := nextval('posts_id_seq')"),
    ),
    ("f() uses sequence", "2BP01", build_function("PERFORM CURRVAL ( 'public.posts_id_seq' )")),
    ("uses sequence", "2BP01", build_sql_function("SELECT last_value FROM posts_id_seq", "f() RETURNS bigint")),
    ("column m of table public.c uses", "2BP01", "CREATE TABLE c (m bigint DEFAULT nextval('posts_id_seq'::text))"),
]


@pytest.mark.parametrize(("expected_text", "sqlstate", "setup"), build_cases(OTHER_ERRORS))
def test_error_that_needs_a_decision_has_advice(db, expected_text, sqlstate, setup):
    db.run(setup)
    text, fix = fetch_only_finding(db, "error")
    assert expected_text in text and fix.endswith(".") and ";" not in fix
    assert expected_text in db.expect_error(sqlstate, ADOPT).message_primary


PATH_TRIGGER = "UPDATE posts SET kind = '0.' || id"
WARNINGS = [
    ("in variable previous", None, build_trigger("previous := OLD.id", "previous int;")),
    (
        "function public.get_parent(text) may put public.posts.id in a cast",
        f"{INSERT}; {PATH_TRIGGER}",
        build_sql_function("SELECT split_part(path, '.', 2)::integer", "get_parent(path text) RETURNS int"),
        build_function("PERFORM get_parent(path)", "update_parent(path text) RETURNS void"),
        build_trigger("PERFORM update_parent(NEW.kind)", event="BEFORE UPDATE ON posts FOR EACH ROW"),
    ),
    (
        "f() may put public.posts.id in a cast",
        INSERT,
        build_trigger("PERFORM (to_jsonb(NEW) ->> TG_ARGV[0])::int", arguments="id"),
    ),
    ("puts public.posts.id in variable x", INSERT, build_trigger("IF NEW.n > 0 THEN x := NEW.id; END IF", "x int;")),
    ("in variable i, of", CALL, build_function("FOR i IN (SELECT max(id) FROM posts)..1 LOOP END LOOP")),
    ("in the result, of type integer", CALL, build_function("RETURN max(id) FROM posts", "f() RETURNS int")),
    (
        "in parameter b, of",
        CALL,
        build_sql_function("SELECT 1, id FROM posts ORDER BY 2 DESC", "f(OUT a int, OUT b int)"),
    ),
    (
        "numeric(10,0)",
        CALL,
        build_function(
            "WITH added AS (INSERT INTO posts DEFAULT VALUES RETURNING *) SELECT n, id INTO x, y FROM added",
            declare="x int; y numeric(10);",
        ),
    ),
    (
        "column thing of table public.c",
        CALL,
        "CREATE TABLE c (k int PRIMARY KEY, thing int)",
        build_function("INSERT INTO c VALUES (1) ON CONFLICT (k) DO UPDATE SET thing = (SELECT max(id) FROM posts)"),
    ),
    ("truncates public.posts.id in a cast", None, build_trigger("PERFORM NEW.id::varchar(5)")),
    (
        "in a column definition, of type integer",
        CALL,
        build_sql_function("SELECT n, id FROM posts", "list_pairs() RETURNS SETOF record"),
        build_function("PERFORM n::smallint FROM list_pairs() AS t (n int, id int)"),
    ),
    ("an array subscript", CALL, build_function("PERFORM (ARRAY[1])[id] FROM posts")),
    (
        "f(integer) expects public.posts.id in parameter post, of type integer",
        f"{INSERT}; SELECT f(max(id)) FROM posts",
        build_sql_function("SELECT kind FROM posts WHERE id = post", "get_kind(post bigint) RETURNS text"),
        build_sql_function("SELECT get_kind(post)", "f(post int) RETURNS text"),
    ),
    ("view public.v fails for a new", f"{INSERT}; TABLE v", "CREATE VIEW v AS SELECT id * 100 FROM posts WHERE n = 1"),
    (
        "column target of table public.c",
        f"{INSERT}; INSERT INTO c SELECT id FROM posts",
        "CREATE TABLE c (target int)",
        "CREATE VIEW v AS SELECT kind FROM posts JOIN c ON target = id",
    ),
    (
        "policy p on table public.posts expects",
        f"{INSERT}; SELECT set_config('a.b', max(id)::text, false)::int FROM posts",
        "CREATE POLICY p ON posts USING (id = current_setting('a.b')::int)",
    ),
    (
        "in the result of function public.get_current()",
        None,
        build_sql_function("SELECT 1", "get_current() RETURNS int"),
        "CREATE POLICY p ON posts USING (id = get_current())",
    ),
    (
        "default value for column post of table public.c",
        None,
        "CREATE TABLE c (post int REFERENCES posts DEFAULT current_setting('app.post', true)::int)",
    ),
    ("compares public.posts.id with 2000000000", None, "CREATE POLICY p ON posts USING (id < 2000000000)"),
    ("rounds public.posts.id in variable x", None, build_trigger("x := NEW.id", "x float8;")),
    ("sets public.posts.id in a trigger", None, build_trigger("NEW.id = (SELECT max(id) + 1 FROM posts)")),
    ("f() calls lastval", None, build_function(f"{INSERT}; PERFORM lastval()")),
    ("column n of table public.posts calls lastval", None, "ALTER TABLE posts ALTER n SET DEFAULT lastval()"),
    ("pg_get_serial_sequence", None, build_function("PERFORM currval(pg_get_serial_sequence('posts', 'id'))")),
]


@pytest.mark.parametrize(("expected_text", "probe", "setup"), build_cases(WARNINGS))
def test_possible_failure_is_a_warning_that_adoption_raises(db, expected_text, probe, setup):
    db.run(f"{setup}; {probe or ''}")
    text, _ = fetch_only_finding(db, "warning")
    assert expected_text in text and db.collect_warnings(ADOPT) == [text]
    if probe:
        with pytest.raises((psycopg.errors.NumericValueOutOfRange, psycopg.errors.UndefinedFunction)):
            db.run(probe)


def test_code_that_accepts_new_ids_has_no_finding(db):
    objects = [
        "CREATE TABLE audit (thing bigint, n int, label varchar(30))",
        "CREATE TABLE c (post int REFERENCES posts, n int)",
        OK,
        "CREATE FUNCTION ok(bigint) RETURNS boolean RETURN $1 > 0",
        build_sql_function("SELECT $1.kind", "get_kind(posts) RETURNS text"),
        build_function("RETURN value", "get_same(value anyelement) RETURNS anyelement"),
        build_function(
            "RETURN CASE WHEN n = 0 THEN id ELSE recurse(id + 1, n - 1) END", "recurse(id bigint, n int) RETURNS bigint"
        ),
        build_function(
            "RETURN QUERY SELECT * FROM posts; RETURN QUERY INSERT INTO posts DEFAULT VALUES RETURNING *",
            "list_posts() RETURNS SETOF posts",
        ),
        "CREATE VIEW v AS SELECT id, get_kind(posts), (id % 10)::int AS shard, length(id::text) FROM posts",
        "CREATE VIEW w AS SELECT id, count(post)::int, sum(c.n)::int FROM v JOIN c ON post = id GROUP BY id",
        build_trigger(
            """/* nextval('posts_id_seq') */ INSERT INTO audit VALUES (NEW.id, NEW.n, 'POST-' || NEW.id);
               INSERT INTO c SELECT id, n FROM posts WHERE id = NEW.id - 1;
               copy := NEW.id; other := copy; total := cardinality(ARRAY[copy]); total := copy - NEW.id;
               copy := get_same(recurse(NEW.id, 0));
               SELECT * INTO post FROM posts; SELECT * INTO r FROM w; r.count := 0; total := r.count;
               CASE NEW.id WHEN 1 THEN total := CASE NEW.id WHEN 1 THEN 5 END; ELSE PERFORM ok(NEW.id); END CASE;
               PERFORM get_kind(ROW(NEW.id, 'a', 1)::posts), get_kind(NEW), ARRAY[(NEW).id] && ARRAY[copy];
               WITH RECURSIVE tree AS (SELECT * FROM posts UNION SELECT p.id, p.kind, p.n FROM posts AS p, tree)
               SELECT count(*) INTO total FROM tree;
               EXECUTE format('SELECT ($1).%I', TG_ARGV[0]) INTO total USING NEW""",
            "copy posts.id%TYPE; other copy%TYPE; total int; post posts%ROWTYPE; r record;",
            arguments="n",
        ),
        "CREATE SCHEMA other; CREATE TABLE other.posts (id serial)",
        build_sql_function(
            "SELECT nextval('posts_id_seq'), id FROM posts", "other.f(OUT bigint, OUT int) SET search_path = other"
        ),
    ]
    probe = f"{INSERT}; SELECT list_posts(), other.f(); TABLE v; TABLE w"
    db.run("; ".join([POSTS, *objects, probe]))
    assert db.fetch_rows(CHECK) == []
    db.run(ADOPT)
    db.run(probe)


def build_triggers(cases):
    """Each case is a body and its declarations. The function of case N is fN."""
    return [
        build_trigger(*case).replace("f()", f"f{n}()").replace("TRIGGER g", f"TRIGGER g{n}")
        for n, case in enumerate(cases)
    ]


def test_code_that_works_after_the_adoption_has_no_error(db):
    tree = "WITH RECURSIVE t AS ({} UNION SELECT p.id, p.kind, p.n FROM posts AS p, t) TABLE t"
    triggers = [
        ("x := least(NEW.id, 5)", "x int;"),
        ("x := coalesce(NEW.n, NEW.id)", "x int;"),
        ("x := (ARRAY[1, NEW.id])[1]", "x int;"),
        ("x := array_remove(ARRAY[NEW.id], NEW.id)", "x int[];"),
        ("x := NEW.id::bit(32)::int", "x int;"),
        ("copy := NEW.id; copy := 0; x := copy", "x int; copy bigint;"),
        ("x := NEW.id < 100 AND NEW.id::int > 0", "x boolean;"),
        ("PERFORM NEW.id::varchar(5)",),
        (f"CREATE TEMP TABLE copy AS {tree.format('TABLE posts')}; DROP TABLE copy",),
        (f"PERFORM FROM ({tree.format('SELECT NEW.*')}) AS tree",),
        ("IF TG_TABLE_NAME = 'letters' THEN PERFORM chr(NEW.id); END IF",),
    ]
    objects = [
        "CREATE TABLE c (id int REFERENCES posts); CREATE TABLE letters (id int)",
        "CREATE VIEW v AS SELECT c.id * 100 FROM posts JOIN c USING (id)",
        build_function(
            """RETURN QUERY SELECT id, kind, n FROM posts FULL JOIN c USING (id);
               RETURN QUERY SELECT id, kind, n FROM letters JOIN posts USING (id);
               RETURN QUERY SELECT id, kind, n
               FROM ROWS FROM (generate_series(1, 2), unnest(ARRAY(SELECT posts FROM posts)))""",
            "f() RETURNS SETOF posts",
        ),
        *build_triggers(triggers),
        f"CREATE TRIGGER g BEFORE INSERT ON letters FOR EACH ROW EXECUTE FUNCTION f{len(triggers) - 1}()",
    ]
    db.run("; ".join([POSTS, *objects, ADOPT]))
    assert db.fetch_value(f"{INSERT} RETURNING id") > 2**32
    db.run("TABLE v; SELECT f()")


def test_unusual_code_is_analyzed_in_bounded_time(db):
    nested_query = "SELECT id FROM posts"
    for _ in range(30):
        nested_query = f"WITH RECURSIVE r AS (({nested_query}) UNION SELECT id FROM r) SELECT id FROM r"
    triggers = [
        ("PERFORM normalize(NEW.id::text)",),
        ("NULL", "x posts_id_seq.last_value%TYPE;"),
        (f"PERFORM FROM ({nested_query}) AS q",),
        ("SELECT NEW.id INTO r" + "; IF false THEN SELECT r AS a, r AS b INTO r; END IF" * 40, "r record;"),
        ("NULL" + "; PERFORM lpad('a', 100000000)" * 100,),
        (
            "t := NEW.id" + "; t := t || t" * 21 + "; PERFORM reverse(t)" * 100,
            "t text;",
        ),
        (
            """OPEN c(NEW.id); FETCH c INTO r; UPDATE posts SET n = 1 WHERE CURRENT OF c;
               MERGE INTO copies USING posts ON copy = id WHEN MATCHED THEN UPDATE SET (m, copy) = (SELECT n, id)
               WHEN NOT MATCHED THEN INSERT VALUES (n, id);
               PERFORM grouping(id), sum(n) FILTER (WHERE id > 1), percentile_disc(0.5) WITHIN GROUP (ORDER BY id),
                   lag(id) OVER (ORDER BY id) FROM posts GROUP BY ROLLUP (id);
               d := ROW(1, NEW.id); d.copy := (d).copy; FOREACH d IN ARRAY ARRAY[d] LOOP END LOOP""",
            "c CURSOR (k bigint) FOR SELECT * FROM posts WHERE id = k; r record; d copy_row;",
        ),
    ]
    db.run(f"""{POSTS}; CREATE TABLE copies (m int, dropped int, copy bigint); ALTER TABLE copies DROP dropped;
        CREATE DOMAIN copy_row AS copies; {"; ".join(build_triggers(triggers))}; SET statement_timeout = '10s'""")
    assert db.fetch_rows(CHECK) == []


def test_code_that_exceeds_the_stack_is_unverified(db, connect):
    calls = [build_function(f"PERFORM c{n + 1}(x)", f"c{n}(x bigint) RETURNS void") for n in range(200)]
    triggers = build_triggers([("PERFORM NEW.id" + " + 1" * 5000,), ("PERFORM c0(NEW.id)",)])
    db.run("; ".join([POSTS, *calls, *triggers]))
    text, _ = fetch_only_finding(connect("postgres", options="-c max_stack_depth=400kB"), "warning")
    assert re.search(r"f0\(\) \(line 1: stack depth limit exceeded\); function public.c\d+\(bigint\) .*stack", text)


def test_check_neither_reads_nor_fills_the_cache_of_compiled_functions(db, connect):
    function = build_function("RETURN pg_typeof(x)", "other.f(posts) RETURNS text", "x label;")
    db.run(f"""{POSTS}; CREATE TABLE audit (thing int); CREATE DOMAIN label AS text;
        CREATE SCHEMA other; CREATE DOMAIN other.label AS text; {function};
        {build_function("x := max(id) FROM posts", "g() RETURNS void", "x audit.thing%TYPE;")};
        {build_trigger("x := NEW.id", "x audit.thing%TYPE;")}""")
    session = connect()
    assert "column thing of table public.audit" in fetch_only_finding(session, "error")[0]
    session.run("SELECT g(); ALTER TABLE audit ALTER thing TYPE bigint")
    assert session.fetch_rows(CHECK) == []
    session.run("SET search_path = other")
    assert session.fetch_value("SELECT f(NULL)") == "label"


@pytest.mark.parametrize(("encoding", "has_statement"), [("LATIN1", True), ("SQL_ASCII", False)])
def test_body_that_is_not_utf8(server, encoding, has_statement):
    name = f"code_{encoding.lower()}"
    server.psql(f"CREATE DATABASE {name} ENCODING {encoding} LOCALE 'C' TEMPLATE template0")
    with server.connect(name, client_encoding="LATIN1") as db:
        trigger = build_trigger(r"x := NEW.id; NEW.kind := '\xé\é'", "x int;")
        db.run(f"CREATE EXTENSION pg_snowflake; {POSTS}; {trigger}")
        text, fix = fetch_only_finding(db, "error")
    server.psql(f"DROP DATABASE {name} WITH (FORCE)")
    assert "in variable x" in text and (r"'\xé\é'" in fix) == fix.startswith("CREATE") == has_statement


def test_fix_changes_only_what_holds_the_key(db):
    values = ", ".join(f"'{n}'" for n in range(12000))
    objects = [
        OK,
        "CREATE FUNCTION ok(bigint) RETURNS boolean RETURN false",
        build_trigger(
            "x := NEW.id; PERFORM ok(x); PERFORM FROM get_pair() AS t (x int, y int)", "x int NOT NULL DEFAULT 0;"
        ),
        build_sql_function("SELECT 1, 2", "get_pair() RETURNS record"),
        build_function(f"RETURN QUERY SELECT id FROM posts WHERE kind NOT IN ({values})", "g() RETURNS SETOF int"),
    ]
    db.run("; ".join([POSTS, *objects]))
    fixes = [fix for _, _, _, fix in db.fetch_rows(CHECK)]
    assert len(fixes) == 2 and "t (x int, y int)" in fixes[0]
    db.run("\n".join([*fixes, INSERT]))
    assert db.fetch_rows("SELECT ok(1), ok(1::bigint), g()") == [(True, False, 1)]


def test_functions_that_cannot_be_verified_are_listed_in_one_finding(db):
    db.run(
        "; ".join(
            [
                POSTS,
                build_function("EXECUTE query", "run(query text) RETURNS void"),
                build_function("EXECUTE query", "run_unrelated(query text) RETURNS void"),
                build_function(
                    "CREATE TEMP TABLE ids (id int);\nINSERT INTO ids SELECT id FROM posts", "copy_ids() RETURNS void"
                ),
                build_trigger("PERFORM run(NEW.kind)"),
            ]
        )
    )
    text, _ = fetch_only_finding(db, "warning")
    assert text.endswith(
        "could not be verified: function public.run(text) (line 1: dynamic SQL); "
        'function public.copy_ids() (line 2: relation "ids" does not exist)'
    )


def test_replaced_function_keeps_its_owner_options_grants_and_comment(db, connect, schema):
    db.run(f"""{POSTS}; CREATE SCHEMA "A b"; SET search_path = "A b", public;
        CREATE FUNCTION "is ""ok"(INOUT "a b" int, VARIADIC rest text[] DEFAULT '{{}}') STABLE SECURITY DEFINER COST 7
            SET work_mem = '5MB' LANGUAGE plpgsql AS $x$ BEGIN PERFORM $body$ é $body$; END $x$;
        REVOKE ALL ON FUNCTION "is ""ok" FROM PUBLIC; GRANT EXECUTE ON FUNCTION "is ""ok" TO bob WITH GRANT OPTION;
        COMMENT ON FUNCTION "is ""ok" IS 'it''s'; {build_trigger('PERFORM "is ""ok"(NEW.id)')}; RESET search_path""")
    before, admin = schema(), connect("postgres")
    admin.run(fetch_only_finding(admin, "error")[1])
    assert schema() == re.sub(r'("a b" |RETURNS |\()integer', r"\1bigint", before)


def test_analysis_runs_no_constraint_of_a_domain(db, connect):
    db.run(f"""{POSTS}; CREATE SEQUENCE calls; CREATE DOMAIN counted AS int CHECK (nextval('calls') > 0);
        {build_trigger("PERFORM '{1}'::counted[], NEW.id::counted")}""")
    assert "would run the constraint of a domain" in fetch_only_finding(connect("postgres"), "warning")[0]
    assert db.fetch_value("SELECT is_called FROM calls") is False


def test_check_reads_code_on_a_standby(cluster_factory):
    primary = cluster_factory.create_server()
    primary.psql(f"{POSTS}; {OK}; {build_function('UPDATE posts SET n = 1 WHERE ok(id)')}")
    findings = cluster_factory.create_standby(primary).connect().fetch_rows(CHECK)
    assert any("function ok(bigint) does not exist" in problem for _, _, problem, _ in findings)


def test_name_with_a_line_break_stays_inside_the_comment_of_a_fix(db):
    name = '"a\n; CREATE TABLE injected (); --"'
    db.run(f"{POSTS}; CREATE TABLE audit ({name} int); {build_trigger('INSERT INTO audit VALUES (NEW.id)')}")
    db.run(fetch_only_finding(db, "error")[1])
    assert db.fetch_rows(CHECK) == [] and db.fetch_value("SELECT to_regclass('injected')") is None
