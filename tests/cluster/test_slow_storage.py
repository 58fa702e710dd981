"""On slow storage, a statement waits for a few syncs, not for one for each row."""

import pytest

from harness import ClusterFactory, are_distinct, is_increasing, wait_until
from harness.leases import build_lease_settings, create_registry


@pytest.fixture(scope="module")
def slow_server():
    with ClusterFactory() as cluster_factory:
        yield cluster_factory.create_server(slow_sync=True)


def generate_and_count_syncs(server, session, row_count, call):
    """Returns the values of one statement, and its number of syncs. The rollback needs none."""
    before = server.count_syncs(session)
    with session.transaction(force_rollback=True):
        values = session.generate_ids(row_count, call)
    return values, server.count_syncs(session) - before


@pytest.mark.parametrize(
    ("delay_seconds", "row_count", "call", "max_sync_count"),
    [
        (0.7, 1000, "snowflake_next()", 2),
        (1.1, 1_000_000, "snowflake_next()", 2),
        # More than the 256,000 IDs that fit in the high-water mark's margin.
        (0.7, 400_000, "snowflake_next('js53')", 6),
        (0.2, 1000, "snowflake_ticket('numbers')", 5),
        (0.2, 1000, "(snowflake_ticket_range('numbers', 10)).first", 7),
    ],
)
def test_statement_makes_few_syncs(slow_server, delay_seconds, row_count, call, max_sync_count):
    slow_server.set_sync_delay(0)
    db = slow_server.connect()
    db.run("DROP SEQUENCE IF EXISTS numbers; CREATE SEQUENCE numbers; SET statement_timeout = '20 s'")
    db.run("SELECT setval('pgsnowflake.snowflake_mark', 0)")
    slow_server.set_sync_delay(delay_seconds)
    values, sync_count = generate_and_count_syncs(slow_server, db, row_count, call)
    assert is_increasing(values) and sync_count <= max_sync_count


def test_one_write_of_the_mark_file_covers_all_queued_statements(cluster_factory, pool):
    server = cluster_factory.create_server(clock=0, slow_sync=True)
    admin, sessions = server.connect(), [server.connect() for _ in range(5)]
    admin.generate_ids(1)
    server.set_clock(10)
    server.set_sync_delay(1.5)
    query = """SELECT array_agg(id), bool_and(snowflake_time(id) >= date_trunc('milliseconds', now()))
               FROM (SELECT snowflake_next() AS id FROM generate_series(1, 100)) AS ids"""
    lock_count_query = "SELECT count(*) FROM pg_locks WHERE locktype = 'userlock'"
    results = []
    for session in sessions:
        session.run("SET statement_timeout = '20 s'")
        results.append(pool.submit(session.fetch_row, query))
        wait_until(lambda: admin.fetch_value(lock_count_query) == len(results) or results[0].done())
    batches, are_current = zip(*(result.result() for result in results), strict=True)
    assert are_distinct(*batches) and all(are_current)
    # At most two writes of the file, each with a flush of WAL.
    assert 1 <= sum(map(server.count_syncs, sessions)) <= 4


def test_first_id_waits_for_a_registry_whose_commit_is_slow(cluster_factory, id_checker):
    registry = create_registry(cluster_factory)
    registry.stop()
    registry.enable_slow_sync()
    registry.start()
    db = cluster_factory.create_server(build_lease_settings(registry)).connect()
    registry.set_sync_delay(4.5)
    assert id_checker.generate_ids(db)[0] == 1
