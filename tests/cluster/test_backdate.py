"""The form of snowflake_backdate that continues above a table's IDs."""

import pytest

from harness import wait_until
from harness.leases import build_lease_settings, create_registry

CREATE_TABLE = "CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next())"


def build_insert(count, at="'2024-03-01'", arguments="31, 31, 't', 'id'"):
    return f"""INSERT INTO t SELECT snowflake_backdate({at}, {arguments}) OVER (ORDER BY n)
        FROM generate_series(1, {count}) AS n"""


def test_repeated_import_keeps_each_rows_time(db):
    db.run(f"{CREATE_TABLE}; INSERT INTO t DEFAULT VALUES")
    for _ in range(3):
        db.run(build_insert(100, at="timestamptz '2024-03-01' + n * interval '1 day'"))
    counts = "SELECT count(t.id) FROM generate_series(1, 100) AS n LEFT JOIN t"
    assert (
        db.fetch_column(f"{counts} ON snowflake_time(id) - '2024-03-01' = n * interval '1 day' GROUP BY n") == [3] * 100
    )


def test_batches_get_the_ids_of_one_window(db):
    boundary = db.fetch_value("SELECT snowflake_min(timestamptz '2024-03-01' + '1 ms')")
    for layout, node, definition in [
        ("default", "31, 31", CREATE_TABLE),
        ("sonyflake", "0, 9", "CREATE TABLE t (id bigint); CREATE UNIQUE INDEX ON t (id DESC)"),
        (
            "default",
            "31, 31",
            f"""{CREATE_TABLE} PARTITION BY RANGE (id);
            CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO ({boundary});
            CREATE TABLE t2 PARTITION OF t DEFAULT PARTITION BY HASH (id);
            CREATE TABLE t3 PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE t4 PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
        ),
        ("default", "31, 31", f"{CREATE_TABLE}; ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"),
    ]:
        with db.transaction(force_rollback=True):
            db.run(f"{definition}; CREATE POLICY allow_insert ON t FOR INSERT WITH CHECK (true)")
            for _ in range(3):
                db.run(build_insert(3000, arguments=f"{node}, 't', 'id', '{layout}'"))
            db.run("ALTER TABLE t DISABLE ROW LEVEL SECURITY")
            expected = (
                f"SELECT snowflake_backdate('2024-03-01', {node}, '{layout}') OVER () FROM generate_series(1, 9000)"
            )
            assert db.fetch_column("TABLE t ORDER BY id") == db.fetch_column(expected), definition


def test_calls_in_one_transaction_return_distinct_ids(db):
    call = "snowflake_backdate(at, 31, 31, 't', 'id')"
    # PostgreSQL would merge it with an identical call in the same select list.
    other_call = call.replace("'id'", "'id', 'default'")
    db.run(f"""{CREATE_TABLE};
        CREATE TABLE source AS SELECT n, timestamptz '2024-03-01' + n % 7 * interval '1 day' AS at
        FROM generate_series(1, 100) AS n""")
    query = f"SELECT {call} OVER (ORDER BY at) AS id, at FROM source"
    for statements, row_count in [
        (f"CREATE TABLE staged AS {query} UNION ALL {query}", 200),
        (f"CREATE TABLE staged AS {query}; INSERT INTO staged {query}", 200),
        (f"CREATE TABLE staged AS {query.replace('(ORDER', '(PARTITION BY n % 10 ORDER')}", 100),
        (f"CREATE TABLE staged AS SELECT (SELECT {call} OVER ()) AS id, at FROM source ORDER BY -n", 100),
        (
            f"""CREATE TABLE staged AS SELECT unnest(ARRAY[{call} OVER w, {other_call} OVER w]) AS id, at
            FROM source WINDOW w AS (ORDER BY at)""",
            200,
        ),
    ]:
        with db.transaction(force_rollback=True):
            db.run(statements)
            count = db.fetch_value("SELECT count(DISTINCT id) FROM staged WHERE snowflake_time(id) = at")
            assert count == row_count, statements
    # Nothing was stored, and each transaction's state ends with it.
    assert db.fetch_rows(query) == db.fetch_rows(query) == db.fetch_rows(query.replace(", 't', 'id'", ""))


def test_update_in_batches(db):
    db.run("CREATE TABLE t (n integer PRIMARY KEY, id bigint UNIQUE); INSERT INTO t SELECT generate_series(1, 100)")
    for _ in range(4):
        db.run("""WITH ids AS (
                SELECT n, snowflake_backdate('2024-03-01', 31, 31, 't', 'id') OVER () AS id
                FROM (SELECT n FROM t WHERE id IS NULL LIMIT 25) AS batch)
            UPDATE t SET id = ids.id FROM ids WHERE t.n = ids.n""")
    assert db.fetch_value("SELECT count(*) FROM t WHERE snowflake_time(id) = '2024-03-01'") == 100


def test_sparse_existing_ids_are_found_with_few_index_scans(db):
    db.run(f"{CREATE_TABLE} PARTITION BY HASH (id)")
    for remainder in range(4):
        db.run(f"CREATE TABLE t{remainder} PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER {remainder})")
    at = "timestamptz '2024-03-01' + n * interval '1 ms'"
    db.run(
        f"INSERT INTO t SELECT snowflake_make({at}, 31, 31, 100) FROM unnest('{{2,3,64,65,700,701,702,2000}}'::int[]) n"
    )
    scan_count = "SELECT pg_stat_get_xact_numscans('t0_pkey'::regclass)"
    with db.transaction():
        initial_count = db.fetch_value(scan_count)
        db.run(build_insert(2000, at=at))
        assert 8 < db.fetch_value(scan_count) - initial_count < 50
    assert db.fetch_value("SELECT count(*) FROM t WHERE (snowflake_decode(id)).sequence = 101") == 8


def test_ids_of_another_node_do_not_fill_a_tick(db):
    db.run("CREATE TABLE t (id bigint PRIMARY KEY)")
    db.run("INSERT INTO t VALUES (snowflake_make('2024-03-01', 0, 1, 255, 'sonyflake'))")
    db.run(build_insert(10, arguments="0, 9, 't', 'id', 'sonyflake'"))
    assert db.fetch_value("SELECT count(*) FROM t WHERE snowflake_time(id, 'sonyflake') = '2024-03-01'") == 11


def test_partition_continues_above_the_ids_of_its_root(db):
    db.run("""CREATE TABLE t (id bigint, tenant integer) PARTITION BY LIST (tenant); CREATE INDEX ON t (id);
        CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2)""")
    for tenant in [1, 2]:
        db.run(f"INSERT INTO t SELECT snowflake_backdate('2024-03-01', 31, 31, 't{tenant}', 'id') OVER (), {tenant}")
    assert db.fetch_value("SELECT count(DISTINCT id) FROM t") == 2


def test_ids_that_snowflake_next_can_generate_are_rejected(db):
    db.run(f"{CREATE_TABLE}; ALTER TABLE t ALTER id SET DEFAULT snowflake_next(2, 3)")
    for node in ["0, 1", "2, 3"]:
        error = db.expect_error("22023", build_insert(1, arguments=f"{node}, 't', 'id'"))
        assert "can generate the same IDs" in error.message_primary


def test_recent_time_is_rejected_in_a_layout_with_one_node(db):
    db.run("CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next(0, 0, 'mastodon'))")
    arguments = "0, 0, 't', 'id', 'mastodon'"
    db.expect_error("22008", build_insert(1, at="now() - interval '23 hours'", arguments=arguments))
    assert db.run(build_insert(1, at="now() - interval '25 hours'", arguments=arguments)).rowcount == 1


def test_node_of_the_lease_pool_is_rejected(cluster_factory):
    db = cluster_factory.create_server(build_lease_settings(create_registry(cluster_factory))).connect()
    db.run(CREATE_TABLE)
    db.expect_error("22023", build_insert(1, arguments="1, 7, 't', 'id'"))
    assert db.run(build_insert(1)).rowcount == 1


def test_legacy_keys_are_rejected(db):
    db.run("CREATE TABLE t (id bigserial PRIMARY KEY); INSERT INTO t DEFAULT VALUES; SELECT snowflake_adopt('t', 'id')")
    assert "legacy keys" in db.expect_error("22023", build_insert(1)).message_primary
    db.run("UPDATE t SET id = (SELECT snowflake_backdate('2024-03-01', 31, 31) OVER ())")
    db.expect_error("22008", build_insert(1, at="'2021-07-21 05:37:00+00'"))
    assert db.run(build_insert(1, at="'2021-07-22'")).rowcount == 1


@pytest.mark.parametrize("table", ["t", "child"])
def test_concurrent_import_waits_only_for_the_same_node(db, connect, pool, table):
    other = connect()
    other.run("SET default_transaction_isolation = 'repeatable read'")
    db.run("CREATE TABLE t (id bigint); CREATE INDEX ON t (id); CREATE TABLE child (UNIQUE (id)) INHERITS (t)")
    with db.transaction():
        db.run(build_insert(10, arguments=f"31, 31, '{table}', 'id'").replace("INTO t", f"INTO {table}"))
        connect(options="-c lock_timeout=5s").run(build_insert(10, arguments="31, 30, 't', 'id'"))
        insert = pool.submit(other.run, build_insert(10))
        wait_until(lambda: insert.done() or db.fetch_value("SELECT pg_blocking_pids(%s)", other.info.backend_pid))
    insert.result()
    assert db.fetch_value("SELECT count(DISTINCT id) FROM t") == 30


def test_invalid_arguments_are_rejected(db, connect):
    db.run(f"{CREATE_TABLE}; ALTER TABLE t ADD small integer UNIQUE, ADD unindexed bigint; CREATE VIEW v AS TABLE t")
    for sqlstate, arguments in [
        ("22004", "31, 31, NULL, 'id'"),
        ("42P01", "31, 31, 0, 'id'"),
        ("42703", "31, 31, 't', 'missing'"),
        ("42703", "31, 31, 't', 'ctid'"),
        ("42804", "31, 31, 't', 'small'"),
        ("55000", "31, 31, 't', 'unindexed'"),
        ("55000", "31, 31, 'v', 'id'"),
        ("22023", "31, 31, 't', 'id', 'twitter'"),
        ("22023", "31, n, 't', 'id'"),
    ]:
        db.expect_error(sqlstate, build_insert(2, arguments=arguments))
    last_tick = build_insert(4096, at="'2091-03-03 00:53:45.807+00'")
    db.run(last_tick)
    db.expect_error("22008", last_tick)

    bob, query = connect("bob"), "SELECT snowflake_backdate('2024-03-01', 31, 31, 't', 'id') OVER ()"
    bob.expect_error("42501", query)
    db.run("GRANT SELECT (id) ON t TO bob")
    assert bob.fetch_value(query) == db.fetch_value("SELECT snowflake_make('2024-03-01', 31, 31, 0)")
    db.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    bob.expect_error("42501", query)
