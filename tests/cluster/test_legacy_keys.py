"""A condition is rejected if its result depends on the unknown creation time of a legacy key."""

import random
import re

import psycopg
import pytest

# Three legacy keys, and an ID for each of 10, 5 and 0 days ago.
INSERT_ROWS = """
    INSERT INTO t VALUES (1, 1), (2, 1), (3, 2);
    INSERT INTO t SELECT snowflake_make(now() - days * interval '24 hours', 0, 1, 0), 1
    FROM unnest('{10,5,0}'::int[]) AS days;
    CREATE VIEW days AS SELECT id, snowflake_time(id)::date AS day FROM t;
    CREATE VIEW barrier WITH (security_barrier) AS TABLE t; ANALYZE t"""
COLUMNS = "id bigint DEFAULT snowflake_next(), n int"
PARTITIONS = """CREATE TABLE t_legacy PARTITION OF t FOR VALUES FROM (MINVALUE) TO (1000);
                SELECT snowflake_partition('t', now() - interval '12 days', now() + interval '1 day', '1 day')"""
TABLES = {
    "primary key": f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id))",
    "descending index": f"CREATE TABLE t ({COLUMNS}); CREATE INDEX ON t (id DESC)",
    "partial index": f"CREATE TABLE t ({COLUMNS}); CREATE INDEX ON t (id) WHERE id > 100",
    "composite key": f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (n, id))",
    "range partitions": f"CREATE TABLE t ({COLUMNS}, PRIMARY KEY (n, id)) PARTITION BY RANGE (id); {PARTITIONS}",
    "default partition": f"""CREATE TABLE t ({COLUMNS}, PRIMARY KEY (id)) PARTITION BY RANGE (id); {PARTITIONS};
                             DROP TABLE t_legacy; CREATE TABLE t_rest PARTITION OF t DEFAULT""",
    "list partitions": f"""CREATE TABLE t ({COLUMNS}, PRIMARY KEY (n, id)) PARTITION BY LIST (n);
                           CREATE TABLE t_1 PARTITION OF t FOR VALUES IN (1);
                           CREATE TABLE t_2 PARTITION OF t DEFAULT""",
}
TIME = "snowflake_time(id)"

# (query, expected result with BOUND 7 days ago). A BOUND 30 days ago is before the first ID.
DECIDABLE = [
    (f"SELECT count(*) FROM t WHERE {TIME} < BOUND", 4),
    (f"SELECT count(*) FROM t WHERE {TIME} >= BOUND", 2),
    (f"SELECT count(*) FROM t WHERE n = 1 AND BOUND < {TIME}", 2),
    (f"SELECT count(*) FROM t WHERE {TIME} = BOUND", 0),
    (f"SELECT count(*) FROM t WHERE NOT {TIME} < (SELECT BOUND) OR n = 2", 3),
    (f"SELECT count(*) FROM t WHERE {TIME} IN (BOUND, now() + interval '1 day')", 0),
    (f"SELECT count(*) FROM t WHERE {TIME} IS DISTINCT FROM BOUND", 6),
    (f"SELECT count(*) FROM t WHERE ({TIME}, id) > (BOUND, 0)", 2),
    ("SELECT count(*) FROM t WHERE snowflake_between(id, BOUND, 'infinity')", 2),
    ("SELECT count(*) FROM t WHERE snowflake_between(id, '-infinity', BOUND)", 4),
    ("SELECT count(*) FROM t WHERE (snowflake_decode(id)).created_at < BOUND", 4),
    ("SELECT count(*) FROM t, snowflake_decode(id) AS fields WHERE fields.created_at < BOUND", 4),
    (f"SELECT count(*) FROM t WHERE {TIME}::date > BOUND::date", 2),
    (f"SELECT count(*) FROM t WHERE date_trunc('hour', {TIME} AT TIME ZONE 'Asia/Tokyo') > BOUND", 2),
    (f"SELECT count(*) FROM t WHERE now() - {TIME} > now() - BOUND", 4),
    (f"SELECT count(*) FROM t WHERE extract(epoch FROM {TIME}) > extract(epoch FROM BOUND)", 2),
    ("SELECT count(*) FROM days WHERE day < BOUND", 4),
    (f"SELECT count(*) FROM barrier WHERE {TIME} > BOUND", 2),
    (f"SELECT count(*) FROM (TABLE t UNION ALL TABLE t) AS s WHERE {TIME} > BOUND", 4),
    (f"SELECT count(*) FROM (TABLE t LIMIT 9) AS s WHERE {TIME} > BOUND", 2),
    ("SELECT count(*) FROM (TABLE days LIMIT 9) AS s WHERE day > BOUND", 2),
    ("SELECT count(*) FROM (SELECT day FROM days GROUP BY day) AS s WHERE day > BOUND", 2),
    (f"WITH c AS MATERIALIZED (SELECT {TIME} AS at FROM t) SELECT count(*) FROM c WHERE at < BOUND", 4),
    (f"SELECT count(*) FILTER (WHERE {TIME} > BOUND) FROM t", 2),
    (f"SELECT sum(CASE WHEN {TIME} > BOUND THEN 1 ELSE 0 END) FROM t", 2),
    (f"SELECT count(*) FROM (SELECT FROM t GROUP BY n HAVING max({TIME}) < BOUND) AS s", 1),
    (f"SELECT count(*) FROM generate_series(1, 2) AS g WHERE (SELECT max({TIME}) FROM t WHERE n = g) < BOUND", 1),
    (f"SELECT count(*) FROM t WHERE (SELECT count(*) FROM pg_am WHERE {TIME} < BOUND) > 0", 4),
    (f"SELECT count(*) FROM t WHERE (SELECT {TIME}) < BOUND", 4),
    (f"WITH c AS MATERIALIZED (TABLE t) SELECT sum(CASE WHEN {TIME} < BOUND THEN 1 END) FROM c ORDER BY 1", 4),
    ("WITH c AS MATERIALIZED (TABLE days) SELECT count(*) FILTER (WHERE day > BOUND) FROM c", 2),
    (f"SELECT ({TIME} < BOUND)::int + generate_series(0, 1) FROM (TABLE t LIMIT 9) AS s ORDER BY 1 LIMIT 1", 0),
    (f"SELECT count(*) FROM (TABLE t LIMIT 9) AS s WHERE CASE WHEN {TIME} < BOUND THEN 1 ELSE 2 END = n", 3),
    (f"WITH d AS (DELETE FROM t WHERE {TIME} < BOUND RETURNING 1) SELECT count(*) FROM d", 4),
]

# (query, expected result after the legacy keys are deleted)
UNDECIDABLE = [
    ("SELECT count(*) FROM t WHERE snowflake_machine(id) = 1", 3),
    ("SELECT count(*) FROM t WHERE snowflake_datacenter(id) + snowflake_sequence(id) = 0", 3),
    ("SELECT count(*) FROM t WHERE (snowflake_decode(id)).machine = 1", 3),
    ("SELECT count(*) FROM t, snowflake_decode(id) AS fields WHERE fields.machine = 1", 3),
    ("SELECT count(*) FROM t WHERE snowflake_uuid_time(snowflake_to_uuid(id)) > '2024-01-01'", 3),
    (f"SELECT count(*) FROM t WHERE extract(dow FROM {TIME}) < 7", 3),
    (f"SELECT count(*) FROM t WHERE to_char({TIME}, 'YYYY') LIKE '2%'", 3),
    (f"SELECT count(*) FROM t WHERE {TIME} <@ tstzrange('2024-01-01', NULL)", 3),
    (f"SELECT count(*) FROM t WHERE now() = ANY (ARRAY[{TIME}, now()])", 3),
    (f"SELECT count(*) FROM t WHERE {TIME} NOT IN (SELECT now() + n * interval '1 day' FROM t)", 3),
    (f"SELECT count(*) FROM pg_am WHERE amname = 'heap' AND 'epoch' NOT IN (SELECT {TIME} FROM t)", 1),
    (f"SELECT count(*) FROM t AS a WHERE a.id > 9 AND snowflake_time(a.id) >= (SELECT min({TIME}) FROM t)", 3),
    ("SELECT count(*) FROM (TABLE t LIMIT 9) AS s JOIN generate_series(0, 1) AS g ON snowflake_machine(id) = g", 3),
    (f"SELECT count(*) FROM (TABLE t LIMIT 9) AS s GROUP BY ROLLUP ({TIME} < current_date - 30) LIMIT 1", 3),
    ("SELECT count(nullif(snowflake_machine(id), 0)) FROM t", 3),
    ("SELECT sum(CASE snowflake_machine(id) WHEN 1 THEN 1 END) FROM t", 3),
    ("SELECT count(*) FROM (SELECT FROM t GROUP BY n HAVING avg(snowflake_machine(id)) = 1) AS s", 1),
    ("SELECT count(*) FROM (SELECT snowflake_machine(id) AS machine FROM t LIMIT 9) AS s WHERE machine = 1", 3),
    ("SELECT count(*) FROM (TABLE days UNION ALL TABLE days) AS s WHERE day > current_date - 30", 6),
    ("SELECT count(*) FROM (TABLE days LIMIT 9) AS a JOIN (TABLE days LIMIT 9) AS b USING (day)", 3),
    ("SELECT count(*) FROM t AS a JOIN t AS b ON snowflake_time(a.id) <= snowflake_time(b.id)", 6),
]


def expect_rejection(session, query, *parameters):
    error = session.expect_error("22023", query, *parameters)
    assert "it has legacy keys" in error.message_primary, query
    return error


def fetch_and_roll_back(session, query):
    with session.transaction(force_rollback=True):
        return session.fetch_value(query)


@pytest.mark.parametrize("rewrite_time", ["on", "off"])
@pytest.mark.parametrize("table", TABLES)
def test_bound_after_the_first_id_is_accepted_and_an_earlier_bound_is_rejected(db, connect, table, rewrite_time):
    db.run(f"{TABLES[table]}; {INSERT_ROWS}")
    bounds = [f"(now() - interval '{days} days')" for days in (7, 30)]
    constants = [f"('{db.fetch_value(f'SELECT {bound}::text')}'::timestamptz)" for bound in bounds]
    for query, expected in DECIDABLE:
        with connect(options=f"-c pg_snowflake.rewrite_time={rewrite_time} -c enable_seqscan=off") as session:
            for late_bound, early_bound in (bounds, constants):
                expect_rejection(session, query.replace("BOUND", early_bound))
                assert fetch_and_roll_back(session, query.replace("BOUND", late_bound)) == expected, query
    db.run("DELETE FROM t WHERE id < 1000")
    for query, _ in DECIDABLE:
        fetch_and_roll_back(db, query.replace("BOUND", bounds[1]))


@pytest.mark.parametrize("table", ["primary key", "composite key", "range partitions"])
def test_undecidable_condition_is_rejected_only_while_legacy_keys_exist(db, connect, table):
    db.run(f"{TABLES[table]}; {INSERT_ROWS}")
    for query, _ in UNDECIDABLE:
        with connect() as session:
            expect_rejection(session, query)
    db.run("DELETE FROM t WHERE id < 1000")
    assert [db.fetch_value(query) for query, _ in UNDECIDABLE] == [expected for _, expected in UNDECIDABLE]


def test_retention_delete_after_adoption_is_rejected_and_the_hint_has_both_alternatives(db):
    db.run("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 5)")
    db.run("SELECT snowflake_adopt('t', 'id', 'js53')")
    delete = "DELETE FROM t WHERE snowflake_time(id, 'js53') < now() - interval '90 days'"
    hint = expect_rejection(db, delete).message_hint.replace("<time>", "now() - interval '90 days'")
    conditions = re.search(r"write (.*) to include the legacy keys, or (.*) to exclude", hint).groups()
    assert [db.fetch_value(f"SELECT count(*) FROM t WHERE {condition}") for condition in conditions] == [5, 0]
    assert db.fetch_value("SELECT count(*) FROM t WHERE snowflake_time(id, 'js53') < now()") == 5


@pytest.mark.parametrize("table", ["primary key", "composite key"])
def test_expressions_that_do_not_depend_on_legacy_key_age_are_unchanged(db, table):
    db.run(f"{TABLES[table]}; {INSERT_ROWS}")
    assert db.fetch_row(f"SELECT min({TIME})::date::text, count({TIME}) > 5 FROM t") == ("2021-06-26", True)
    assert db.fetch_column(f"SELECT id FROM t WHERE {TIME} IS NOT NULL ORDER BY {TIME}, id LIMIT 2") == [1, 2]
    for condition, expected in [
        ("id < snowflake_min(now() - interval '30 days')", 3),
        (f"coalesce(CASE WHEN id < 9 THEN now() END, {TIME}) > now() - interval '30 days'", 6),
        (f"{TIME} >= (SELECT max({TIME}) - interval '7 days' FROM t)", 2),
        ("snowflake_time(id + 0) < '2022-01-01'", 3),
    ]:
        assert db.fetch_value(f"SELECT count(*) FROM t WHERE {condition}") == expected, condition


@pytest.mark.parametrize("table", ["primary key", "composite key"])
def test_query_that_excludes_legacy_keys_is_accepted(db, table):
    db.run(f"{TABLES[table]}; {INSERT_ROWS}; CREATE VIEW generated AS SELECT * FROM t WHERE id > 9007199254740991")
    recent = f"{TIME} > now() - interval '30 days'"
    assert db.fetch_value(f"SELECT count(*) FROM generated WHERE {recent} AND snowflake_machine(id) = 1") == 3
    assert db.fetch_value(f"SELECT count(*) FROM t WHERE id = (SELECT max(id) FROM t) AND {recent}") == 1
    for condition in ("id = (SELECT min(id) FROM t)", "id > 2::bigint", "(id > 9007199254740991 OR n = 2)"):
        expect_rejection(db, f"SELECT count(*) FROM t WHERE {condition} AND {recent}")
    excluded = "t.id > 9007199254740991"
    has_recent_row = f"EXISTS (SELECT FROM t WHERE n = g AND {excluded} AND {recent})"
    assert db.fetch_column(f"SELECT g FROM generate_series(1, 2) AS g WHERE NOT {has_recent_row}") == [2]
    # These conditions remove no row of t from the result.
    for join in (f"LATERAL (SELECT WHERE {excluded}) AS s ON true", f"pg_am ON {excluded}"):
        expect_rejection(db, f"SELECT count(*) FROM t LEFT JOIN {join} WHERE {recent}")
    db.run("SET plan_cache_mode = force_generic_plan")
    db.run(f"PREPARE q (bigint) AS SELECT count(*) FROM t WHERE id > $1 AND {recent}")
    assert db.fetch_value("EXECUTE q(9007199254740991)") == 3
    expect_rejection(db, "EXECUTE q(0)")


def test_cached_plan_is_invalidated_by_adoption_of_a_referenced_key(db, connect):
    db.run("""CREATE TABLE keys (id bigserial PRIMARY KEY); CREATE TABLE t (id bigint REFERENCES keys);
              INSERT INTO keys DEFAULT VALUES; INSERT INTO t VALUES (1)""")
    db.run(f"PREPARE q AS SELECT count(*) FROM t WHERE {TIME} < '2026-01-01'; EXECUTE q")
    connect().run("SELECT snowflake_adopt('keys', 'id')")
    expect_rejection(db, "EXECUTE q")


def test_query_neither_scans_nor_locks_a_pruned_partition(db, connect):
    db.run(f"""{TABLES["range partitions"]}; DROP TABLE t_legacy; CREATE TABLE t_rest PARTITION OF t DEFAULT;
               INSERT INTO t SELECT snowflake_min('2026-01-01') + n, n FROM generate_series(1, 20000) AS n""")
    with db.transaction():
        db.run(f"SELECT FROM t WHERE n = 1 AND {TIME} > now() - interval '1 day'")
        tuple_count_query = "SELECT pg_stat_get_xact_tuples_returned('t_rest'::regclass)"
        before = db.fetch_value(tuple_count_query)
        db.run(f"SELECT FROM t WHERE n = 1 AND {TIME} > now() - interval '1 day'")
        assert db.fetch_value(tuple_count_query) == before
    db.run(f"""CREATE TABLE u ({COLUMNS}, PRIMARY KEY (id, n)) PARTITION BY LIST (n);
               CREATE TABLE u_1 PARTITION OF u FOR VALUES IN (1); CREATE TABLE u_2 PARTITION OF u FOR VALUES IN (2)""")
    connect().run("BEGIN; LOCK u_2")
    db.run("SET lock_timeout = '5 s'")
    assert db.fetch_value(f"SELECT count(*) FROM u WHERE n = 1 AND {TIME} > now()") == 0


@pytest.mark.parametrize("table", ["primary key", "composite key"])
def test_earliest_accepted_bound_is_the_time_of_the_first_id(db, table):
    db.run(f"{TABLES[table]}; INSERT INTO t VALUES (1, 1), (snowflake_make('2026-03-02 12:00+00', 0, 1, 0), 1)")
    count = "SELECT count(*) FROM t WHERE "
    assert db.fetch_value(f"{count} {TIME} < '2026-03-02 12:00+00'") == 1
    expect_rejection(db, f"{count} {TIME} < '2026-03-02 11:59:59.999+00'")
    # The legacy key may be from earlier on the same day.
    assert db.fetch_value(f"{count} {TIME}::date <= '2026-03-02'") == 2
    assert db.fetch_value(f"{count} date '2026-03-04' - {TIME}::date >= 2") == 2
    for condition in ("{} < '2026-03-02'", "{} = '2026-03-02'", "date '2026-03-04' - {} > 2"):
        expect_rejection(db, count + condition.format(f"{TIME}::date"))


@pytest.mark.parametrize("table", ["primary key", "composite key", "range partitions"])
def test_generic_plan_checks_the_bound_of_each_execution(db, table):
    db.run(f"{TABLES[table]}; {INSERT_ROWS}; SET plan_cache_mode = force_generic_plan")
    db.run(f"PREPARE q (timestamptz) AS SELECT count(*) FROM t WHERE {TIME} > $1")
    assert db.fetch_value("EXECUTE q(now() - interval '7 days')") == 2
    execute_early_bound = "EXECUTE q(now() - interval '30 days')"
    expect_rejection(db, execute_early_bound)
    db.run("DELETE FROM t WHERE id < 1000")
    assert db.fetch_value(execute_early_bound) == 3


def test_join_checks_the_bound_of_each_row(db):
    db.run(f"{TABLES['primary key']}; {INSERT_ROWS}; SET enable_seqscan = off")
    db.run("CREATE TABLE bounds AS SELECT now() - interval '7 days' AS at")
    query = f"SELECT count(id) FROM bounds LEFT JOIN t ON {TIME} > at"
    assert db.fetch_value(query) == 2
    db.run("INSERT INTO bounds VALUES (now() - interval '30 days')")
    expect_rejection(db, query)


@pytest.mark.parametrize("condition", [f"{TIME} < '2026-01-01'", "snowflake_between(id, 'epoch', '2026-01-01')"])
def test_cached_plan_detects_a_legacy_key_that_is_inserted_later(db, connect, condition):
    db.run(f"{TABLES['primary key']}; INSERT INTO t DEFAULT VALUES")
    session = connect()
    session.run(f"PREPARE q AS DELETE FROM t WHERE {condition}; EXECUTE q")
    db.run("INSERT INTO t VALUES (1)")
    assert "has received a legacy key" in session.expect_error("22023", "EXECUTE q").message_primary
    expect_rejection(session, "EXECUTE q")


def test_js53_ids_in_a_column_of_the_default_layout_are_legacy_keys(db):
    db.run(f"{TABLES['primary key']}; INSERT INTO t VALUES ((1::bigint << 53) - 1), (DEFAULT)")
    query = f"SELECT count(*) FROM t WHERE {TIME} < '2025-01-01'"
    expect_rejection(db, query)
    db.run("UPDATE t SET id = id + 1 WHERE id < 1::bigint << 53")
    assert db.fetch_value(query) == 1


def test_ids_from_the_first_day_of_a_new_layout_are_not_legacy_keys(db):
    epoch = "date_trunc('second', now() - interval '1 minute')"
    layout = db.fetch_value(f"SELECT json_build_object('epoch', {epoch})::text")
    db.run(f"CREATE TABLE t (id bigint DEFAULT snowflake_next('{layout}')); INSERT INTO t DEFAULT VALUES")
    query = f"SELECT count(*) FROM t WHERE snowflake_time(id, '{layout}')::date >= current_date - 30"
    assert db.fetch_value(query) == 1
    db.run("INSERT INTO t VALUES (2147483647)")
    expect_rejection(db, query)


def test_referencing_column_and_policy_are_guarded(db):
    db.run(f"""{TABLES["primary key"]}; {INSERT_ROWS}; CREATE TABLE notes (id bigint REFERENCES t);
               INSERT INTO notes SELECT id FROM t; ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
               CREATE POLICY recent ON t USING ({TIME} > now() - interval '30 days')""")
    expect_rejection(db, f"DELETE FROM notes WHERE {TIME} < now() - interval '30 days'")
    expect_rejection(db, "TABLE t")


def test_foreign_table_is_checked_row_by_row(db, server, connect):
    db.run(f"{TABLES['primary key']}; {INSERT_ROWS}")
    admin = connect("postgres")
    admin.run(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{server.base_directory}', dbname '{db.info.dbname}', extensions 'pg_snowflake');
        CREATE USER MAPPING FOR postgres SERVER loopback;
        CREATE FOREIGN TABLE remote ({COLUMNS}) SERVER loopback OPTIONS (table_name 't')""")
    query = f"SELECT count(*) FROM remote WHERE {TIME} > now() - interval '30 days'"
    expect_rejection(admin, query)
    db.run("DELETE FROM t WHERE id < 1000")
    assert admin.fetch_value(query) == 3


def test_probe_function_that_bypasses_privileges_cannot_be_called_from_sql(db):
    with pytest.raises(psycopg.errors.ProgrammingError):
        db.run("SELECT pgsnowflake.find_age_limit(0, 'pg_class', 1)")


@pytest.mark.parametrize("table", ["primary key", "composite key"])
def test_guarded_condition_uses_the_index(db, table):
    db.run(f"""{TABLES[table]}; INSERT INTO t VALUES (1, 2);
               INSERT INTO t SELECT snowflake_make(now() - n * interval '1 minute', 0, 1, 0), 1
               FROM generate_series(0, 20000) AS n; ANALYZE t""")
    hour = f"{TIME} >= now() - interval '5 days' AND {TIME} < now() - interval '5 days' + interval '1 hour'"
    (plan,) = db.fetch_value(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT * FROM t WHERE n = 1 AND {hour}")
    assert plan["Plan"]["Actual Rows"] == 60 and plan["Plan"]["Shared Hit Blocks"] < 20


@pytest.mark.parametrize(("seed", "table"), list(enumerate(TABLES)))
def test_accepted_query_is_correct_for_any_age_of_the_legacy_keys(db, seed, table):
    """Compares each result with those of model tables whose `created_at` assigns various ages to the legacy rows."""
    rng = random.Random(seed)
    db.run(f"{TABLES[table]}; {INSERT_ROWS}")
    ages = ["1 ms", "20 hours", "15 days", "100 years"]
    first_id_time = f"(SELECT {TIME} FROM t WHERE id > 9 ORDER BY id LIMIT 1)"
    for index, age in enumerate(ages):
        db.run(f"""CREATE TABLE model_{index} AS SELECT *,
                   CASE WHEN id + 0 < 9 THEN {first_id_time} - interval '{age}' ELSE {TIME} END AS created_at FROM t""")

    def build_condition(depth):
        if depth and rng.random() < 0.5:
            left, right = build_condition(depth - 1), build_condition(depth - 1)
            return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
        bound = f"(current_date - {rng.choice([0, 4, 6, 8, 9, 9, 10, 10, 11, 30])})"
        operator = rng.choice(["<", "<=", "=", "<>", ">=", ">"])
        value = rng.choice(["TIME", "TIME", "TIME::date", "date_trunc('week', TIME)", "TIME + interval '1 day'"])
        return rng.choice([
            f"{value} {operator} {bound}",
            f"{bound} {operator} {value}",
            f"current_date - TIME::date {operator} current_date - {bound}",
            f"n = {rng.choice([1, 2])}",
        ])  # fmt: skip

    accepted_count = 0
    for _ in range(300):
        query = rng.choice([
            "SELECT id FROM {table} WHERE CONDITION ORDER BY id",
            "SELECT id, CONDITION FROM {table} ORDER BY id",
            "WITH c AS MATERIALIZED (TABLE {table}) SELECT id FROM c WHERE CONDITION ORDER BY id",
        ]).replace("CONDITION", build_condition(2))  # fmt: skip
        try:
            result = db.fetch_rows(query.format(table="t").replace("TIME", TIME))
        except psycopg.errors.InvalidParameterValue:
            continue
        accepted_count += 1
        for index in range(len(ages)):
            assert db.fetch_rows(query.format(table=f"model_{index}").replace("TIME", "created_at")) == result, query
    assert 100 < accepted_count < 290
