"""Queries on snowflake_time(id) are planned as queries on the ID, and return the same rows."""

import random
import re

import pytest

from harness.plans import INSERT_ROWS, count_rows_read, create_events, explain_query, find_scans, list_scanned_tables

DAY = "{time} >= '2026-02-10' AND {time} < '2026-02-11'"
PREPARE_GENERIC = "SET plan_cache_mode = force_generic_plan; PREPARE q"
DAYS = "(VALUES (date '2026-02-10'), ('2026-02-12')) AS days (day)"
# Maps a name to a query and the number of rows that it must read.
QUERIES = {
    "range": (f"SELECT * FROM events WHERE {DAY}", 1440),
    "reversed": ("SELECT * FROM events WHERE '2026-02-10' < {time} AND '2026-02-11' >= {time}", 1440),
    "between dates": ("SELECT * FROM events WHERE {time} BETWEEN date '2026-02-10' AND date '2026-02-11'", 1441),
    "equal": ("SELECT * FROM events WHERE {time} = timestamp '2026-02-10 12:00'", 1),
    "before": ("SELECT * FROM events WHERE NOT {time} >= '2026-02-01 01:00'", 60),
    "now": ("SELECT * FROM events WHERE {time} > now() - (now() - '2026-02-20 23:00')", 59),
    "either": ("SELECT * FROM events WHERE {time} <= '2026-02-01' OR {time} >= '2026-02-20 23:59'", 2),
    "parameters": (
        PREPARE_GENERIC + "(date, timestamp) AS SELECT * FROM events WHERE {time} >= $1 AND {time} < $2;"
        " EXECUTE q('2026-02-10', '2026-02-11')",
        1440,
    ),
    "subquery": ("SELECT * FROM events WHERE {time} = (SELECT timestamptz '2026-02-10')", 1),
    "join": (f"SELECT * FROM {DAYS} JOIN events ON {{time}} >= day AND {{time}} < day + 1", 2880),
    "outer join": (f"SELECT * FROM {DAYS} LEFT JOIN events ON {{time}} = day", 2),
    "view": (
        "CREATE VIEW v AS SELECT {time} AS at FROM events; SELECT * FROM v WHERE " + DAY.format(time="at"),
        1440,
    ),
    "view in an outer join": (
        f"CREATE VIEW v AS SELECT {{time}} AS at FROM events; SELECT * FROM {DAYS} LEFT JOIN v ON at = '2026-02-10'",
        1,
    ),
    "barrier": (f"CREATE VIEW v WITH (security_barrier) AS TABLE events; SELECT * FROM v WHERE {DAY}", 1440),
    "union": (f"SELECT * FROM (TABLE events UNION ALL TABLE events) AS twice WHERE {DAY}", 2880),
    "groups": (f"SELECT * FROM (SELECT id, count(*) FROM events GROUP BY id) AS groups WHERE {DAY}", 1440),
    "update": (f"UPDATE events SET tenant = 0 WHERE {DAY}", 1440),
    "delete": ("DELETE FROM events WHERE {time} < '2026-02-02'", 1440),
    "newest": ("SELECT tenant FROM events ORDER BY {time} DESC LIMIT 10", 10),
    "oldest, then by ID": ("SELECT {time} AS at FROM events ORDER BY at, id LIMIT 10 FOR UPDATE", 10),
    "next page": (
        "SELECT * FROM events WHERE ({time}, id) < ('2026-02-10', 0) ORDER BY {time} DESC, id DESC LIMIT 10",
        11,
    ),
    "min and max": ("SELECT min({time}), max({time}) FROM events", 2),
    "list": ("SELECT * FROM events WHERE {time} IN ('2026-02-02', '2026-02-10', NULL, '2026-02-19')", 3),
    "list of parameters": (
        PREPARE_GENERIC + "(date, date) AS SELECT * FROM events WHERE {time} IN ($1, $2);"
        " EXECUTE q('2026-02-02', '2026-02-19')",
        2,
    ),
    "either, in a barrier": (
        "CREATE VIEW v WITH (security_barrier) AS TABLE events;"
        " SELECT * FROM v WHERE {time} <= '2026-02-01' OR {time} >= '2026-02-20 23:59'",
        2,
    ),
    "time of a union": (
        "CREATE VIEW v AS SELECT {time} AS at FROM events UNION ALL SELECT {time} FROM events;"
        " SELECT * FROM v WHERE " + DAY.format(time="at"),
        2880,
    ),
    "date": ("SELECT * FROM events WHERE {time}::date = '2026-02-10'", 1440),
    "dates": ("SELECT * FROM events WHERE {time}::date IN ('2026-02-10', '2026-02-12')", 2880),
    "date_trunc": ("SELECT * FROM events WHERE date_trunc('hour', {time}) > '2026-02-20 21:30'", 120),
    "zone": ("SELECT * FROM events WHERE ({time} AT TIME ZONE 'Asia/Tokyo')::date < '2026-02-02'", 900),
    "then by another column": ("SELECT * FROM events ORDER BY {time} DESC, tenant LIMIT 10", 11),
    "with ties": ("SELECT * FROM events ORDER BY {time} FETCH FIRST 10 ROWS WITH TIES", 11),
    "distinct": ("SELECT DISTINCT {time} FROM events ORDER BY 1 DESC LIMIT 10", 10),
    "group by time": ("SELECT {time}, count(*) FROM events GROUP BY 1 ORDER BY 1 LIMIT 10", 11),
    "window": ("SELECT rank() OVER (ORDER BY {time} DESC) FROM events LIMIT 10", 10),
}


@pytest.mark.parametrize(
    ("column", "layout", "partitioned"),
    [
        ("bigint", "", False),
        ("snowflake_serial", "", True),
        ("bigint", ", 'sonyflake'", True),
        ("int8 DEFAULT snowflake_next('js53')", ", 'js53'", False),
    ],
)
def test_first_query_of_a_connection_reads_only_matching_rows(db, connect, column, layout, partitioned):
    create_events(db, column, layout, partitioned=partitioned)
    actual = {}
    for name, (sql, _) in QUERIES.items():
        with connect() as session:
            # The bounds of a join are unknown, so the planner estimates a ninth of the table, as for a plain column.
            if name == "join":
                session.run("SET enable_seqscan = off")
            actual[name] = count_rows_read(session, sql.format(time=f"snowflake_time(id{layout})"))
    assert actual == pytest.approx({name: row_count for name, (_, row_count) in QUERIES.items()}, rel=0.01, abs=1)


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ("SELECT * FROM events WHERE {time} < '2026-02-02' OR {time} >= '2026-02-20'", [1, 20]),
        ("SELECT * FROM events WHERE {time} IN ('2026-02-03', '2026-02-10')", [3, 10]),
        ("SELECT * FROM events WHERE {time}::date = '2026-02-10'", [10]),
        ("SELECT * FROM events WHERE date_trunc('week', {time}) < '2026-02-02'", [1]),
        ("SELECT * FROM events WHERE ({time} AT TIME ZONE 'Asia/Tokyo')::date = '2026-02-10'", [9, 10]),
        ("SELECT * FROM events ORDER BY {time} DESC, tenant LIMIT 10", [20]),
        ("SELECT DISTINCT {time} FROM events ORDER BY 1 LIMIT 10", [1]),
        ("SELECT min({time}), max({time}) FROM events", [1, 20]),
        (f"SELECT * FROM {DAYS} JOIN events ON {{time}} = day", [10, 12]),
    ],
)
def test_query_reads_only_the_partitions_of_its_rows(db, query, days):
    create_events(db, partitioned=True)
    tables = list_scanned_tables(db, query.format(time="snowflake_time(id)"))
    assert sorted(tables) == [f"events_p2026_02_{day:02}" for day in days]


def test_partitions_are_pruned_and_row_count_is_estimated(db):
    create_events(db, partitioned=True)
    (scan,) = find_scans(explain_query(db, "SELECT * FROM events WHERE " + DAY.format(time="snowflake_time(id)")))
    assert (scan["Relation Name"], scan["Plan Rows"]) == ("events_p2026_02_10", pytest.approx(1440, rel=0.05))


@pytest.mark.parametrize("bound", ["'2026-02-05'", "current_date - 100", "(SELECT timestamptz '2026-02-05')"])
@pytest.mark.parametrize("partitioned", [False, True])
def test_open_range_has_the_same_estimate_as_a_range_on_the_id(db, bound, partitioned):
    create_events(db, partitioned=partitioned)
    time_estimate, id_estimate = (
        explain_query(db, f"SELECT * FROM events WHERE {condition}")["Plan Rows"]
        for condition in (f"snowflake_time(id) < {bound}", f"id < snowflake_min({bound})")
    )
    assert time_estimate == pytest.approx(id_estimate, rel=0.02)


def test_composite_index_is_used_for_filters_and_sorts(db):
    create_events(db, key="PRIMARY KEY (tenant, id)")
    day = DAY.format(time="snowflake_time(id)")
    assert count_rows_read(db, f"SELECT * FROM events WHERE tenant = 1 AND {day}") == 480
    assert count_rows_read(db, "SELECT * FROM events ORDER BY tenant, snowflake_time(id) LIMIT 5") == 5
    first_of_each = "SELECT DISTINCT ON (tenant) * FROM events ORDER BY tenant, snowflake_time(id)"
    assert "Sort" not in str(explain_query(db, first_of_each))
    assert count_rows_read(db, "SELECT max(snowflake_time(id)) FROM events WHERE tenant = 1") == 1
    union = "(TABLE events UNION ALL TABLE events) AS twice"
    assert count_rows_read(db, f"SELECT max(snowflake_time(id)) FROM {union} WHERE tenant = 1") == 2


def test_index_is_used_under_row_security_and_in_a_policy(db):
    create_events(db)
    db.run("ALTER TABLE events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    db.run("CREATE POLICY own ON events USING (tenant = 0); SET enable_seqscan = off")
    for name in ("range", "now", "outer join"):
        sql, row_count = QUERIES[name]
        assert count_rows_read(db, sql.format(time="snowflake_time(id)")) == pytest.approx(row_count, rel=0.01)
    assert db.fetch_value("SELECT count(*) FROM events WHERE " + DAY.format(time="snowflake_time(id)")) == 480
    db.run("ALTER POLICY own ON events USING (snowflake_time(id) >= '2026-02-20')")
    assert count_rows_read(db, "TABLE events") == 1440


@pytest.mark.parametrize(
    "structure",
    [
        "CREATE INDEX own ON events (snowflake_time(id))",
        "CREATE INDEX own ON events (tenant) WHERE snowflake_time(id) >= '2026-02-10'",
        "CREATE STATISTICS own ON (snowflake_time(id)) FROM events",
        "DROP TABLE events; CREATE TABLE events (id bigint) PARTITION BY RANGE (snowflake_time(id));"
        " CREATE TABLE events_1 PARTITION OF events DEFAULT; CREATE INDEX ON events (id)",
        "DROP TABLE events; CREATE TABLE events (id bigint PRIMARY KEY);"
        " CREATE TABLE events_1 (CHECK (snowflake_time(id) > '2026-01-01')) INHERITS (events)",
        "DROP TABLE events; CREATE TABLE events (id bigint PRIMARY KEY, n int) PARTITION BY RANGE (id);"
        " CREATE TABLE events_1 (n int, id bigint NOT NULL); CREATE INDEX ON events_1 (snowflake_time(id));"
        " ALTER TABLE events ATTACH PARTITION events_1 DEFAULT",
        "CREATE INDEX ON events (snowflake_time(id)); ALTER TABLE events RENAME TO base;"
        " CREATE VIEW events AS SELECT tenant, id FROM base UNION ALL SELECT tenant, id FROM base",
        "CREATE INDEX ON events (snowflake_time(id)); ALTER TABLE events RENAME TO base;"
        " CREATE VIEW events AS SELECT id, count(*) FROM base GROUP BY id",
    ],
)
def test_rewrite_is_skipped_if_an_index_statistic_or_constraint_uses_the_expression(db, structure):
    create_events(db)
    db.run("SET enable_indexscan = off; SET enable_bitmapscan = off")
    query = "EXPLAIN SELECT * FROM (VALUES (1), (2)) AS v LEFT JOIN events ON snowflake_time(id) >= '2026-02-19'"
    assert "snowflake_time" not in str(db.fetch_column(query))
    db.run(structure)
    assert "snowflake_time" in str(db.fetch_column(query))


def test_index_on_the_time_in_any_partition_is_used(db):
    db.run("""CREATE TABLE events (id bigint, tenant int) PARTITION BY LIST (tenant);
              CREATE TABLE events_0 PARTITION OF events (UNIQUE (id)) FOR VALUES IN (0);
              CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1, 2);
              CREATE INDEX ON events_1 (snowflake_time(id))""")
    db.run(INSERT_ROWS.format(table="events", layout=""))
    assert count_rows_read(db, "SELECT * FROM events WHERE " + DAY.format(time="snowflake_time(id)")) == 1440


def test_foreign_server_receives_the_range(db, server):
    create_events(db, column="bigint DEFAULT snowflake_next()")
    admin = server.connect(db.info.dbname)
    admin.run(f"""CREATE EXTENSION postgres_fdw; CREATE SERVER own FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                      host '{db.info.host}', port '{db.info.port}', dbname '{db.info.dbname}',
                      extensions 'pg_snowflake');
                  CREATE USER MAPPING FOR PUBLIC SERVER own;
                  CREATE FOREIGN TABLE remote (id bigint) SERVER own OPTIONS (table_name 'events')""")
    delete = "DELETE FROM remote WHERE snowflake_time(id) < (SELECT timestamptz '2026-02-02')"
    assert explain_query(admin, delete)["Plans"][-1]["Operation"] == "Delete"
    # With a known layout, each row is checked for a legacy key.
    admin.run("ALTER FOREIGN TABLE remote ALTER id SET DEFAULT snowflake_next()")
    assert count_rows_read(admin, "SELECT FROM remote WHERE snowflake_time(id) < '2026-02-01'", "remote") == 0


def test_deeply_nested_bound_uses_the_index(db):
    create_events(db)
    bound = "current_date - (current_date - date '2026-02-20')" + " - 0" * 2000
    db.run(f"SELECT FROM events WHERE snowflake_time(id) >= {bound}")
    assert "events_pkey" in str(db.fetch_column(f"EXPLAIN SELECT * FROM events WHERE snowflake_time(id) >= {bound}"))


def test_indexes_that_exist_only_on_partitions_are_used(db, connect):
    db.run("""CREATE TABLE events (id bigint, tenant int) PARTITION BY LIST (tenant);
              CREATE TABLE events_0 PARTITION OF events (UNIQUE (id)) FOR VALUES IN (0);
              CREATE TABLE events_1 PARTITION OF events (UNIQUE (id)) FOR VALUES IN (1, 2)""")
    db.run(INSERT_ROWS.format(table="events", layout=""))
    day = "SELECT * FROM events WHERE " + DAY.format(time="snowflake_time(id)")
    assert explain_query(db, day)["Plan Rows"] == pytest.approx(1440, rel=0.05)
    assert count_rows_read(db, "SELECT max(snowflake_time(id)) FROM events") == 2
    # A lock on a pruned partition does not block the query.
    connect().run("BEGIN; LOCK events_0")
    assert count_rows_read(db, f"SET lock_timeout = '5 s'; {day} AND tenant > 0") == 960


@pytest.mark.parametrize(
    ("key", "not_null"), [("id >= snowflake_min({})", "snowflake_time(id)"), ("snowflake_time(id) >= {}", "id")]
)
def test_or_condition_does_not_prune_the_default_partition(db, key, not_null):
    # Since PostgreSQL 17, the planner discards the null test of a primary key.
    create_events(db, key="UNIQUE (id)", partitioned=True)
    db.run("CREATE TABLE rest PARTITION OF events DEFAULT; INSERT INTO events VALUES (snowflake_min('2030-01-01'))")
    condition = " OR ".join(key.format(f"'{year}-01-01'") for year in (2028, 2029))
    for test in (condition, "snowflake_time(id) IN ('2030-01-01', '2031-01-01')"):
        assert db.fetch_value(f"SELECT count(*) FROM events WHERE ({test}) AND {not_null} IS NOT NULL") == 1


@pytest.mark.parametrize("parent", ["events", "nested"])
def test_or_condition_reads_a_default_partition_that_is_created_after_prepare(db, parent):
    create_events(db, key="UNIQUE (id)", partitioned=True)
    query = """SELECT count(*) FROM events
        WHERE (snowflake_time(id) >= '2028-01-01' OR snowflake_time(id) >= '2029-01-01') AND id IS NOT NULL"""
    db.run(f"{PREPARE_GENERIC} AS {query}")
    assert db.fetch_value("EXECUTE q") == 0
    if parent == "nested":
        db.run("""CREATE TABLE nested PARTITION OF events
                FOR VALUES FROM (snowflake_min('2027-01-01')) TO (MAXVALUE) PARTITION BY RANGE (id);
            CREATE TABLE oldest PARTITION OF nested
                FOR VALUES FROM (snowflake_min('2027-01-01')) TO (snowflake_min('2027-02-01'))""")
    db.run(f"CREATE TABLE rest PARTITION OF {parent} DEFAULT; INSERT INTO events VALUES (snowflake_min('2030-01-01'))")
    assert db.fetch_value("EXECUTE q") == 1


def test_or_condition_gets_no_extra_comparison_without_a_default_partition(db):
    create_events(db, partitioned=True)
    query = "SELECT * FROM events WHERE snowflake_time(id) < '2026-02-02' OR snowflake_time(id) >= '2026-02-20'"
    assert str(-(2**63)) not in str(explain_query(db, query))


def test_full_join_on_a_subquery_constant_returns_all_rows(db):
    create_events(db)
    query = "SELECT count(*) FROM events FULL JOIN (SELECT now() AS at) AS s ON snowflake_time(id) = at"
    assert db.fetch_value(query) == 28801


@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_full_join_that_requires_a_merge_join_returns_all_rows(db, kind):
    create_events(db)
    db.run(f"CREATE TABLE days AS SELECT {kind} '2026-02-10' AS day")
    assert db.fetch_value("SELECT count(*) FROM events FULL JOIN days ON snowflake_time(id) = day") == 28800


def test_primary_key_is_used_despite_a_partial_index_on_snowflake_time(db):
    create_events(db)
    db.run("CREATE INDEX ON events (tenant) WHERE snowflake_time(id) >= '2026-02-19'")
    assert count_rows_read(db, "SELECT * FROM events WHERE " + DAY.format(time="snowflake_time(id)")) == 1440
    db.run("CREATE STATISTICS own ON (snowflake_time(id)) FROM events")
    assert count_rows_read(db, "SELECT max(snowflake_time(id)) FROM events") == 1


def test_array_cast_through_a_security_barrier_view_returns_the_time(db, server):
    create_events(db)
    server.psql("CREATE CAST (bigint AS timestamptz) WITH FUNCTION snowflake_time(bigint)", db.info.dbname)
    db.run("CREATE VIEW v WITH (security_barrier) AS SELECT *, ARRAY[id] AS ids FROM events")
    time, times = db.fetch_row("SELECT snowflake_time(id), ids::timestamptz[] FROM v WHERE tenant = 1 LIMIT 1")
    assert times == [time]


@pytest.mark.parametrize("bound", ["'{}'", "(SELECT timestamptz '{}')"])
def test_value_outside_the_layout_matches_no_condition(db, bound):
    db.run("CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (-1), (0), (1::bigint << 53)")
    for condition in (f"< {bound.format('2030-01-01')}", f"> {bound.format('2020-01-01')}"):
        assert db.fetch_column(f"SELECT id FROM t WHERE snowflake_time(id, 'js53') {condition}") == [0]


def test_volatile_bound_is_evaluated_once_per_row(db):
    db.run("CREATE TABLE t AS SELECT generate_series(1, 5)::bigint AS id; CREATE SEQUENCE calls")
    db.run("SELECT FROM t WHERE snowflake_time(id) = to_timestamp(nextval('calls'))")
    assert db.fetch_value("SELECT currval('calls')") == 5


def test_execute_privilege_is_checked_after_the_rewrite(db, server):
    create_events(db)
    query = "SELECT count(*) FROM events WHERE snowflake_time(id) >= now() - (now() - '2026-02-20')"
    admin = server.connect(db.info.dbname)
    admin.run("REVOKE ALL ON FUNCTION pgsnowflake.snowflake_first_id(timestamptz, boolean) FROM PUBLIC")
    assert db.fetch_value(query) == 1440
    admin.run("REVOKE ALL ON FUNCTION snowflake_time(bigint) FROM PUBLIC")
    admin.run("PREPARE q AS SELECT count(*) FROM events WHERE snowflake_time(id) < '2026-02-02'")
    assert admin.fetch_value("EXECUTE q") == 1440
    admin.expect_error("42501", "SET ROLE alice; EXECUTE q")


def test_rewrite_applies_on_a_standby(cluster_factory):
    primary = cluster_factory.create_server()
    create_events(primary.connect())
    standby = cluster_factory.create_standby(primary).connect()
    assert count_rows_read(standby, "SELECT * FROM events WHERE " + DAY.format(time="snowflake_time(id)")) == 1440


# Daylight saving time changes at these instants, so a local timestamp near them can be nonexistent or ambiguous.
DST_TRANSITIONS = ["2026-03-08 07:00+00", "2026-11-01 06:00+00"]
EXTREMES = {
    "timestamptz": ["4714-11-24 00:00+00 BC", "294276-12-31 23:59:59.999999+00"],
    "timestamp": ["4714-11-24 BC", "294276-12-31 23:59:59.999999"],
    "date": ["4714-11-24 BC", "5874897-12-31"],
}


class RandomQueries:
    def __init__(self, db, seed, layout):
        self.random, self.layout = random.Random(seed), layout
        db.run(f"""
            SET TimeZone = '{self.random.choice(["America/New_York", "Pacific/Kiritimati"])}';
            CREATE DOMAIN key AS bigint; CREATE TABLE a (id key UNIQUE, k int);
            CREATE TABLE b (id bigint, k int) PARTITION BY RANGE (id);
            CREATE TABLE b1 PARTITION OF b FOR VALUES FROM (0) TO (snowflake_min('{DST_TRANSITIONS[0]}'{layout}));
            CREATE TABLE b2 PARTITION OF b DEFAULT; CREATE INDEX ON b (k, id); CREATE INDEX ON b (id);
            INSERT INTO a SELECT id, row_number() OVER (ORDER BY md5(id::text)) % 3 FROM (
                SELECT unnest(ARRAY[0, 1, last - 1, last, NULL]) AS id FROM snowflake_max('infinity'{layout}) AS last
                UNION SELECT unnest(ARRAY[snowflake_min(night + shift{layout}), snowflake_max(night + shift{layout})])
                FROM unnest(ARRAY{DST_TRANSITIONS}::timestamptz[]) AS night,
                    unnest('{{-1 hour, -1 ms, 0, 1 ms, 10 ms}}'::interval[]) AS shift) AS ids;
            INSERT INTO b SELECT id, (k + 1) % 3 FROM a, generate_series(1, 2);
            CREATE VIEW shielded WITH (security_barrier) AS TABLE a;
            CREATE VIEW united AS SELECT id::bigint, k FROM a UNION ALL TABLE b; ANALYZE""")
        nearby_times = f"""SELECT snowflake_time(id{layout}) + shift * interval '1 us' AS at
                   FROM a, unnest('{{-1000, -1, 0, 0, 1, 999, 1000}}'::int[]) AS shift WHERE id IS NOT NULL"""
        self.values = {
            kind: db.fetch_column(f"SELECT at::{kind}::text FROM ({nearby_times}) AS near ORDER BY 1")
            + [*extremes, "infinity", "-infinity"] * 5
            for kind, extremes in EXTREMES.items()
        }

    def choose(self, *choices):
        return self.random.choice(choices)

    def build_time(self, table):
        return f"snowflake_time({table}.id{self.layout})"

    def build_bound(self, tables, kind=None):
        kind = kind or self.choose(*EXTREMES, "timestamptz")
        value = f"'{self.choose(*self.values[kind])}'::{kind}"
        other = self.build_time(self.choose(*tables))
        return self.choose(*[value] * 5, f"(SELECT {value})", f"NULL::{kind}", "now()", other, f"{other}::{kind}")

    def build_condition(self, tables, depth=2):
        time, operator = self.build_time(self.choose(*tables)), self.choose("<", "<=", "=", ">=", ">", "<>")
        if depth == 0 or self.random.random() < 0.5:
            # PostgreSQL casts a list's elements to timestamptz, which overflows for the other types' extremes.
            elements = ", ".join(self.build_bound(tables, "timestamptz") for _ in range(2))
            return self.choose(
                *[f"{time} {operator} {self.build_bound(tables)}", f"{self.build_bound(tables)} {operator} {time}"] * 3,
                f"{time} {self.choose('', 'NOT')} BETWEEN {self.build_bound(tables)} AND {self.build_bound(tables)}",
                f"({time}, {tables[0]}.k) {operator} ({self.build_bound(tables)}, 1)",
                f"{time} {self.choose('', 'NOT')} IN ({elements})",
                f"{time}::date {operator} {self.build_bound(tables)}",
                f"{time} IS {self.choose('', 'NOT')} NULL",
                f"{tables[0]}.k = 1",
            )
        first, second = self.build_condition(tables, depth - 1), self.build_condition(tables, depth - 1)
        return self.choose(
            *[f"({first} AND {second})", f"({first} OR {second})"] * 2, f"NOT ({first})", f"(({first}) IS NOT FALSE)"
        )

    def build_query(self):
        """Returns a query whose rows and row order are the same under every plan."""
        x, y = (f"{self.choose('a', 'b', 'shielded', 'united')} AS {name}" for name in "xy")
        source, time = f"FROM {x} WHERE {self.choose('true', self.build_condition(['x']))}", self.build_time("x")
        first, second = (self.choose("", "DESC", "NULLS FIRST", "DESC NULLS LAST") for _ in range(2))
        join, on, limit = self.choose("", "LEFT", "RIGHT"), self.build_condition(["x", "y"]), self.choose(1, 3, 9)
        return self.choose(
            f"SELECT * FROM {x} WHERE {self.build_condition(['x'])} ORDER BY 1, 2",
            f"SELECT * FROM {x} {join} JOIN {y} ON {on} WHERE {self.build_condition(['x', 'y'], 1)}"
            " ORDER BY 1, 2, 3, 4",
            f"SELECT * FROM {x} FULL JOIN {y} ON {time} = {self.build_time('y')} AND {on} ORDER BY 1, 2, 3, 4",
            f"SELECT * FROM {x} WHERE {self.choose('', 'NOT')} EXISTS (SELECT FROM {y} WHERE {on}) ORDER BY 1, 2",
            f"SELECT min({time})::text, max({time})::text {source}",
            f"SELECT {time}::text {source} ORDER BY {time} {first} LIMIT {limit}",
            f"SELECT id {source} ORDER BY {time} {first}, id {second} LIMIT {limit}",
            f"SELECT k, {time}::text {source} ORDER BY {time} {first}, k {second}",
            f"SELECT k, {time}::text {source} ORDER BY k {second}, {time} {first}",
            f"SELECT {time}::text {source} ORDER BY {time} {first} FETCH FIRST {limit} ROWS WITH TIES",
            f"SELECT DISTINCT ON ({time}) id {source} ORDER BY {time} {first}, id {first}",
            f"SELECT DISTINCT ON (k) k, {time}::text {source} ORDER BY k {second}, {time} {first}",
            f"SELECT DISTINCT ON (id) id {source} ORDER BY id {second}, {time} {first}",
            f"SELECT DISTINCT id, extract(epoch FROM {time}) {source} ORDER BY 2, id",
            f"SELECT count(*) {source} GROUP BY {time} ORDER BY {time} {first}",
            f"SELECT rank() OVER (ORDER BY {time} {first}) {source} ORDER BY {time} {first}",
        )


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(["", ", 'sonyflake'", ", 'js53'", ", 'mastodon'"])))
def test_random_queries_return_the_same_rows_with_the_rewrite_on_and_off(db, connect, seed, layout):
    queries, baseline = RandomQueries(db, seed, layout), connect()
    baseline.run(f"SET pg_snowflake.rewrite_time = off; SET TimeZone = '{db.fetch_value('SHOW TimeZone')}'")
    rewritten_count = 0
    for _ in range(600):
        query = queries.build_query()
        db.run(f"SET enable_seqscan = {queries.choose('on', 'off')}")
        assert db.fetch_rows(query) == baseline.fetch_rows(query), query
        is_on, is_off = (
            bool(re.search(r"id\)?(::bigint)? [<>]= ", str(session.fetch_column(f"EXPLAIN {query}"))))
            for session in (db, baseline)
        )
        rewritten_count += is_on and not is_off
    assert rewritten_count > 100


def test_max_skips_nulls_in_the_index(db):
    db.run("CREATE TABLE events AS SELECT CASE WHEN n < 9 THEN n::int8 END AS id FROM generate_series(1, 9999) AS n")
    db.run("CREATE INDEX ON events (id); ANALYZE events")
    assert count_rows_read(db, "SELECT max(snowflake_time(id)) FROM events") == 1


def test_order_is_served_despite_a_list_for_a_later_column_of_the_index(db):
    create_events(db, key="PRIMARY KEY (id, tenant)")
    query = "SELECT id FROM events WHERE tenant IN (0, 1) ORDER BY snowflake_time(id) DESC LIMIT 10"
    assert count_rows_read(db, query) <= 15
