"""Joins on snowflake_time(id) keep the plans that they would have had, and gain those of an index on the time."""

import pytest

from harness.plans import count_rows_read, create_events, explain_query


def test_join_can_use_a_hash_or_the_index_of_the_other_table(db):
    create_events(db)
    db.run("CREATE TABLE prices AS SELECT snowflake_time(id) AS at FROM events; ANALYZE prices")
    assert count_rows_read(db, "SELECT * FROM events FULL JOIN prices ON snowflake_time(id) = at") == 28800
    db.run("CREATE INDEX ON prices (at)")
    first = "FROM events JOIN prices ON at <= snowflake_time(id) WHERE id = snowflake_make('2026-02-01', 0, 1, 0)"
    assert count_rows_read(db, f"SELECT at {first}", "prices") == 1


BAND = "BETWEEN snowflake_time(small.id) AND snowflake_time(small.id) + '5 s'"


def test_join_reads_only_matching_rows_of_the_large_table(db):
    create_events(db)
    db.run("""CREATE TABLE small AS SELECT * FROM events ORDER BY md5(id::text) LIMIT 5;
              CREATE TABLE prices AS SELECT snowflake_time(id) AS at, NULL::timestamptz AS at2 FROM events;
              CREATE INDEX ON prices (at); CREATE INDEX ON prices (coalesce(at2, at));
              CREATE TABLE no_index (LIKE prices); CREATE VIEW branches AS TABLE no_index UNION ALL TABLE prices;
              ANALYZE; SET random_page_cost = 1.1""")
    for table, source in [
        ("prices", "prices WHERE at IN (SELECT snowflake_time(id) FROM small)"),
        ("prices", f"small JOIN prices ON coalesce(at2, at) {BAND}"),
        ("prices", f"small JOIN branches ON at {BAND}"),
        ("events", "small JOIN events ON snowflake_time(events.id) = snowflake_time(small.id)"),
        ("events", "events WHERE snowflake_time(id) IN (SELECT snowflake_time(id) FROM small)"),
        ("events", f"small JOIN events ON snowflake_time(events.id) {BAND}"),
    ]:
        assert count_rows_read(db, f"SELECT * FROM {source}", table) == 5, source


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(("tick_row_count", "spacing"), [(1, "1 min"), (20, "20 min"), (300, "1 ms")])
def test_join_on_equal_times_is_estimated_within_a_factor_of_three(db, partitioned, tick_row_count, spacing):
    create_events(db, partitioned=partitioned)
    db.run(f"""TRUNCATE events; INSERT INTO events SELECT snowflake_make(
                   timestamptz '2026-02-01' + n / {tick_row_count} * interval '{spacing}', 0, 1, n % {tick_row_count})
               FROM generate_series(0, 5999) AS n;
               CREATE TABLE times AS SELECT DISTINCT snowflake_time(id) AS at FROM events LIMIT 10; ANALYZE""")
    for source in ("times ON snowflake_time(a.id) = at", "events AS b ON snowflake_time(a.id) = snowflake_time(b.id)"):
        estimate = db.fetch_value(f"EXPLAIN (FORMAT JSON) SELECT FROM events AS a JOIN {source}")[0]["Plan"][
            "Plan Rows"
        ]
        row_count = db.fetch_value(f"SELECT count(*) FROM events AS a JOIN {source}")
        assert 1 / 3 < estimate / row_count < 3, source


@pytest.mark.parametrize("index", ["USING hash (id)", "USING brin (id)", "(id)", "(id DESC, tenant)"])
def test_join_finds_every_id_of_a_tick_with_any_index(db, index):
    db.run(f"""CREATE TABLE events AS SELECT snowflake_make('2026-02-01', 0, n % 3, n) AS id, 1 AS tenant
                   FROM generate_series(0, 999) AS n;
               CREATE INDEX ON events {index}; CREATE TABLE times AS SELECT timestamptz '2026-02-01' AS at; ANALYZE;
               SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off""")
    assert db.fetch_value("SELECT count(*) FROM times JOIN events ON snowflake_time(id) = at AND tenant = 1") == 1000


def test_join_matches_no_value_outside_the_layout(db):
    # The nulls make a search of the index cheaper than a full scan of it, which would raise 22023.
    db.run("""CREATE TABLE events (id bigint UNIQUE); INSERT INTO events VALUES (-1), (0), (1::bigint << 53);
              INSERT INTO events SELECT NULL FROM generate_series(1, 1000);
              CREATE TABLE times AS SELECT timestamptz '2020-01-01' AS low, timestamptz '2030-01-01' AS high; ANALYZE;
              SET enable_seqscan = off""")
    for condition in ("< high", "> low"):
        query = f"SELECT id FROM times LEFT JOIN events ON snowflake_time(id, 'js53') {condition}"
        assert db.fetch_column(query) == [0]


def test_merge_join_needs_no_sort(db):
    create_events(db)
    query = "SELECT FROM events AS a JOIN events AS b ON snowflake_time(a.id) = snowflake_time(b.id)"
    plan = explain_query(db, f"SET enable_hashjoin = off; {query}")
    assert (plan["Node Type"], plan["Actual Rows"], "Sort" in str(plan)) == ("Merge Join", 28800, False)


def create_bulk_events(db):
    """Creates 20 ticks of 500 rows each, a minute apart, and a table with the time of one of them."""
    db.run("""CREATE TABLE events (id bigint, tenant int);
               INSERT INTO events SELECT snowflake_make(
                   timestamptz '2026-02-01' + n / 500 * interval '1 min', 0, 1, n % 500), 1
               FROM generate_series(0, 9999) AS n;
               CREATE TABLE times AS SELECT timestamptz '2026-02-01 00:10' AS at, 1 AS tenant; ANALYZE""")


def test_equality_is_estimated_once_and_propagated_only_through_a_join_on_the_time(db):
    create_bulk_events(db)
    query = "SELECT FROM events JOIN times ON {} WHERE snowflake_time(id) = '2026-02-01 00:10'"
    assert 250 < explain_query(db, query.format("events.tenant = times.tenant"))["Plan Rows"] < 1000
    assert "(at = '2026-02-01 00:10" in str(explain_query(db, query.format("snowflake_time(id) = at")))


def test_times_are_estimated_if_each_row_is_checked_for_a_legacy_key(db):
    create_events(db, column="bigint DEFAULT snowflake_next()", key="PRIMARY KEY (tenant, id)")
    db.run("CREATE TABLE times AS SELECT snowflake_time(id) AS at FROM events LIMIT 10; ANALYZE times")
    for source in ("JOIN times ON snowflake_time(id) = at", "WHERE snowflake_time(id)::date = '2026-02-12'"):
        plan = explain_query(db, f"SELECT FROM events {source}")
        assert "check_value" in str(plan)
        assert 1 / 3 < plan["Plan Rows"] / plan["Actual Rows"] < 3, source


def test_statistics_on_the_time_take_precedence(db):
    # Without an index, a tick that is narrower than a bucket of the histogram cannot be measured.
    create_bulk_events(db)
    db.run("""ALTER TABLE events ALTER id SET STATISTICS 10, ALTER tenant SET STATISTICS 10;
              CREATE STATISTICS own ON (snowflake_time(id)) FROM events; ANALYZE events""")
    assert explain_query(db, "SELECT DISTINCT snowflake_time(id) FROM events")["Plan Rows"] == 20


def test_memoized_scan_depends_only_on_its_cache_key(db):
    create_events(db)
    db.run("""CREATE TABLE times AS SELECT timestamptz '2026-02-01' + n * interval '1 min' AS at
                  FROM generate_series(1, 30) AS n;
              CREATE TABLE tenants AS SELECT 9 AS tenant FROM generate_series(1, 3);
              ALTER TABLE events ADD day date DEFAULT '2026-02-01'; ANALYZE;
              SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_material = off;
              SET enable_seqscan = off; SET join_collapse_limit = 1; SET jit = off;
              CREATE STATISTICS days ON (at::date) FROM times; ANALYZE times""")
    query = """SELECT count(*) FROM times JOIN events ON day = at::date
               JOIN tenants ON (snowflake_time(id), events.tenant) < (at, tenants.tenant)"""
    assert db.fetch_value(query) == 3 * sum(range(2, 32))


def test_memoized_scan_returns_all_rows_if_it_lacks_the_unique_condition(db):
    # Under row security, no index scan can apply an equality of numeric, which is not leakproof.
    db.run("""CREATE TABLE events AS SELECT n::numeric AS number,
                  snowflake_make(timestamptz '2026-02-01' + n / 2 * interval '1 s', 0, 1, n % 2) AS id
                  FROM generate_series(0, 9999) AS n;
              CREATE INDEX ON events (id); CREATE UNIQUE INDEX ON events (number);
              CREATE TABLE times AS SELECT timestamptz '2026-02-01' AS at FROM generate_series(1, 50);
              CREATE TABLE numbers AS SELECT generate_series(0.0, 1) AS number; ANALYZE;
              ALTER TABLE events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
              CREATE POLICY own ON events USING (number >= 0);
              SET enable_hashjoin = off; SET enable_mergejoin = off; SET join_collapse_limit = 1""")
    query = """SELECT FROM times CROSS JOIN numbers
               JOIN events ON snowflake_time(id) = at AND events.number = numbers.number"""
    plan = explain_query(db, query)
    assert (plan["Actual Rows"], "number" in plan["Join Filter"], "events_id_idx" in str(plan)) == (100, True, True)
