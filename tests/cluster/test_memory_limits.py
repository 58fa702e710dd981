"""A backend with a limited address space completes its work or raises 53200. It never aborts or hangs."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.cluster import SERVER_USER_OPTIONS

MB = 2**20


@pytest.fixture
def limited_server(cluster_factory):
    """A server of its own, because a failed Rust allocation would restart it."""
    server = cluster_factory.create_server({"jit": "off"})
    server.wrapper = ["env", "RUST_BACKTRACE=1"]
    server.restart()
    return server


def limit_address_space(session, free_bytes):
    """Loads the library, and then lets the backend map only `free_bytes` more."""
    session.run("SELECT snowflake_next()")
    pid = session.info.backend_pid
    used_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    subprocess.run(["prlimit", f"--pid={pid}", f"--as={used_bytes + free_bytes}"], check=True, **SERVER_USER_OPTIONS)


def test_incr_on_a_million_counters_uses_bounded_memory(limited_server):
    session = limited_server.connect()
    limit_address_space(session, 35 * MB)
    increment = "SELECT sum(snowflake_incr(n::text)) FROM (SELECT generate_series(1, 1000000) AS n) AS numbers"
    assert session.fetch_value(increment) == 1_000_000


def test_incr_stays_correct_and_linear_when_its_cache_is_cleared(db):
    def count_blocks_fetched(sql):
        fetched = "SELECT pg_stat_get_xact_blocks_fetched('pgsnowflake.snowflake_counters'::regclass)"
        before = db.fetch_value(fetched)
        db.run(sql)
        return db.fetch_value(fetched) - before

    repeated = "SELECT count(snowflake_incr('repeated')) FROM generate_series(1, 5000)"
    db.run("BEGIN")
    initial_count = count_blocks_fetched(repeated)
    db.run("SELECT count(snowflake_incr(n::text)) FROM generate_series(1, 60000) AS n")
    assert count_blocks_fetched(repeated) < 1.1 * initial_count
    assert db.fetch_row("SELECT snowflake_incr('repeated'), snowflake_incr('1')") == (10_001, 2)


def test_incr_is_correct_after_rolling_back_more_savepoints_than_it_caches(db):
    db.run("BEGIN; SELECT snowflake_incr('a')")
    for depth in range(10):
        db.run(f"SAVEPOINT s{depth}; SELECT snowflake_incr('a'), snowflake_incr('a')")
    for depth in [9, 7, 1, 0]:
        db.run(f"ROLLBACK TO s{depth}")
        assert db.fetch_value("SELECT snowflake_incr('a')") == 2 * depth + 2


def test_batch_that_exceeds_memory_raises_53200(limited_server, pool):
    session = limited_server.connect()
    limit_address_space(session, 35 * MB)
    error = pool.submit(session.expect_error, "53200", "SELECT cardinality(snowflake_batch(10000000))")
    try:
        assert error.result(timeout=30).message_primary == "out of memory"
    except TimeoutError:
        # A backend that hangs in the allocator's error handler ignores SIGTERM.
        limited_server.kill()
        raise
    assert session.fetch_value("SELECT cardinality(snowflake_batch(1000))") == 1000


def test_uuid5_does_not_copy_converted_text(limited_server):
    limited_server.psql("CREATE DATABASE win1252 ENCODING 'WIN1252' TEMPLATE template0")
    limited_server.psql("CREATE EXTENSION pg_snowflake", "win1252")
    query = f"SELECT snowflake_uuid5('6ba7b810-9dad-11d1-80b4-00c04fd430c8', repeat(U&'\\20AC', {10 * MB}))"
    expected = limited_server.connect().fetch_value(query)
    session = limited_server.connect("win1252")
    # The text takes 10 MB, and the conversion's buffer 40 MB, which shrinks to 30 MB. A copy would take 30 MB more.
    limit_address_space(session, 60 * MB)
    assert session.fetch_value(query) == expected


def test_oversized_secret_is_rejected_without_a_copy(limited_server):
    session = limited_server.connect()
    session.run(f"INSERT INTO pgsnowflake.snowflake_keys VALUES ('k', repeat('x', {25 * MB})::bytea)")
    session = limited_server.connect()
    limit_address_space(session, 35 * MB)
    session.expect_error("55000", "SELECT snowflake_encrypt(1, 'k')")
