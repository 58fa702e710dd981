"""After a crash or restart, new IDs are greater than all earlier IDs of the server, at any clock offset."""

import signal

import pytest

from harness import is_increasing

HOUR = 3600


def test_burst_drifts_at_most_one_second_and_is_not_repeated_after_a_crash(cluster_factory):
    server = cluster_factory.create_server()
    db = server.connect()
    drift_seconds, max_id = db.fetch_row("""
        SELECT extract(epoch FROM max(snowflake_time(id, 'js53') - clock_timestamp())), max(id)
        FROM (SELECT snowflake_next('js53') AS id FROM generate_series(1, 400000) OFFSET 0) AS burst""")
    assert 0.9 < drift_seconds <= 1
    server.stop(signal.SIGQUIT)
    # With the clock 10 s behind, the startup delay does not cover the drift, so only the high-water mark does.
    server.uses_faketime = True
    server.set_clock(-10)
    server.start()
    assert is_increasing([max_id], server.connect().generate_ids(1000, "snowflake_next('js53')"))


@pytest.mark.parametrize("fault", ["backend", "server", "restart"])
@pytest.mark.parametrize("first_database", ["postgres", "other"])
def test_ids_of_an_open_transaction_are_not_repeated_with_the_clock_behind(cluster_factory, fault, first_database):
    server = cluster_factory.create_server(clock=0)
    server.create_database("other")
    calls = ["snowflake_next()", "snowflake_next('sonyflake')"]
    batches_by_call = {call: [] for call in calls}
    for iteration in range(2):
        db = server.connect()
        db.run("BEGIN")
        for call in calls:
            batches_by_call[call].append(db.generate_ids(5000, call))
        server.set_clock(-HOUR * (iteration + 1))
        if fault == "backend":
            server.kill_backend(db.info.backend_pid)
        else:
            server.kill() if fault == "server" else server.stop()
            server.start()
        for call in calls:
            batches_by_call[call].append(server.connect(first_database).generate_ids(5000, call))
    assert all(is_increasing(*batches) for batches in batches_by_call.values())


@pytest.mark.parametrize("wal_level", ["minimal", "logical"])
def test_mark_page_prevents_duplicates_after_a_crash_without_the_mark_file(cluster_factory, wal_level):
    """With the mark file deleted, only the flushed WAL record covers the IDs of an open transaction."""
    settings = {"wal_level": wal_level, "max_wal_senders": 0, "wal_consistency_checking": "all"}
    server = cluster_factory.create_server(settings | {"wal_writer_delay": "10s"}, clock=0)
    db = server.connect()
    db.run("BEGIN")
    before = db.generate_ids(1000)
    server.kill()
    server.mark_file.unlink()
    server.set_clock(-HOUR)
    server.start()
    assert is_increasing(before, server.connect().generate_ids(1000))


def test_shared_memory_is_one_segment_of_at_most_4_mb(cluster_factory):
    server = cluster_factory.create_server({"dynamic_shared_memory_type": "mmap"})
    server.restart()
    db = server.connect()
    db.run("CREATE SEQUENCE s")
    before = set((server.data_directory / "pg_dynshmem").iterdir())
    calls = "snowflake_next(0, n, 'leaf'), snowflake_ticket('s'), snowflake_uuid7()"
    db.run(f"SELECT {calls} FROM generate_series(0, 999) n")
    new_files = set((server.data_directory / "pg_dynshmem").iterdir()) - before
    segments = [file for file in new_files if file.stat().st_size % 4096]
    assert len(segments) == 1 and segments[0].stat().st_size <= 4_000_000
