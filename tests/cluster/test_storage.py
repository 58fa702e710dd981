"""What is synced to disk before an ID is returned, and how a corrupt sequence page is handled."""

import re

import psycopg
import pytest

from harness import is_increasing, wait_until

NEXT = "SELECT snowflake_next()"


def create_traced_server(cluster_factory, *options):
    """Returns a server with fsync on under strace, and the trace's path. With -D, the postmaster keeps its PID."""
    server = cluster_factory.create_server({"fsync": "on"})
    server.wrapper = ["strace", "-D", "-f", "-y", "-qq", "-o", str(server.base_directory / "trace")]
    server.wrapper += [option.format(data=server.data_directory) for option in options]
    server.restart()
    return server, server.base_directory / "trace"


def test_mark_file_directory_and_wal_are_synced_before_the_id_is_sent(cluster_factory):
    options = "-e", "trace=write,fsync,fdatasync,sendto,/rename", "-s", "200"
    server, trace = create_traced_server(cluster_factory, *options)
    db = server.connect()
    db.run("BEGIN")
    generated_id = db.fetch_value(NEXT)
    wait_until(lambda: str(generated_id) in trace.read_text())
    calls = "\n".join(re.findall(rf"(?m)^{db.info.backend_pid} +(.*)", trace.read_text()))
    steps = [
        r"write\(\d+<\S+/pg_snowflake.mark.tmp>",
        r"fsync\(\d+<\S+/pg_snowflake.mark.tmp>",
        r'rename\w*\([^\n]*"pg_snowflake.mark.tmp", [^\n]*"pg_snowflake.mark"',
        rf"fsync\(\d+<{server.data_directory}>",
        r"fdatasync\(\d+<\S+/pg_wal/",
        rf"sendto\([^\n]*{generated_id}",
    ]
    assert re.search(".*".join(steps), calls, re.DOTALL), calls


def wait_for_renewal(db):
    """Generates IDs until the high-water mark advances, and returns the last ID."""
    mark_query = "SELECT last_value FROM pgsnowflake.snowflake_mark"
    before = db.fetch_value(mark_query)
    return wait_until(lambda: (last_id := db.fetch_value(NEXT)) and db.fetch_value(mark_query) > before and last_id)


def test_later_renewals_overwrite_and_sync_the_mark_file_before_the_id_is_sent(cluster_factory):
    options = "-e", "trace=pwrite64,fsync,fdatasync,sendto,/rename", "-s", "200"
    server, trace = create_traced_server(cluster_factory, *options)
    db = server.connect()
    first_id, generated_id = db.fetch_value(NEXT), wait_for_renewal(db)
    wait_until(lambda: str(generated_id) in trace.read_text())
    calls = "\n".join(re.findall(rf"(?m)^{db.info.backend_pid} +(.*)", trace.read_text()))
    calls = calls.partition(str(first_id))[2]
    file = r"\(\d+<\S+/pg_snowflake.mark>"
    assert re.search(f"pwrite64{file}.*pwrite64{file}.*fdatasync{file}.*{generated_id}", calls, re.DOTALL), calls
    assert "rename" not in calls and "fsync" not in calls
    first_copy, second_copy = server.mark_file.read_text().splitlines()
    assert first_copy == second_copy


def test_failed_overwrite_raises_an_error_and_the_mark_file_is_recreated(cluster_factory):
    options = "-P", "{data}/pg_snowflake.mark", "-e", "trace=fdatasync", "-e", "inject=fdatasync:error=EIO"
    server, _ = create_traced_server(cluster_factory, *options)
    db = server.connect()
    db.fetch_value(NEXT)
    with pytest.raises(psycopg.errors.IoError):
        wait_for_renewal(db)
    old_inode = server.mark_file.stat().st_ino
    db.fetch_value(NEXT)
    assert server.mark_file.stat().st_ino != old_inode


@pytest.mark.parametrize(
    "modify_file",
    [lambda file: file.unlink(), lambda file: file.write_text("invalid\n" * 99), lambda file: file.chmod(0o400)],
)
def test_renewal_replaces_a_mark_file_that_it_cannot_overwrite(cluster_factory, modify_file):
    server = cluster_factory.create_server()
    db = server.connect()
    db.fetch_value(NEXT)
    modify_file(server.mark_file)
    generated_id = wait_for_renewal(db)
    assert server.mark_file.exists()
    server.restart()
    assert server.connect().fetch_value(NEXT) > generated_id


def test_einval_from_directory_fsync_is_ignored(cluster_factory):
    options = "-P", "{data}", "-e", "trace=fsync", "-e", "inject=fsync:error=EINVAL"
    server, trace = create_traced_server(cluster_factory, *options)
    assert is_increasing(server.connect().generate_ids(1000))
    wait_until(lambda: "EINVAL" in trace.read_text())


@pytest.mark.parametrize("path", ["{data}", "{data}/pg_snowflake.mark.tmp"])
def test_failed_fsync_raises_an_error(cluster_factory, path):
    server, _ = create_traced_server(cluster_factory, "-P", path, "-e", "trace=fsync", "-e", "inject=fsync:error=EIO")
    db = server.connect()
    for _ in range(2):
        db.expect_error("58030", NEXT)


CORRUPTIONS = {
    "zeros": lambda page: bytes(len(page)),
    "magic": lambda page: page[:-8] + bytes(8),
    "line pointer": lambda page: page[:24] + b"\xff\x7f" + page[26:],
    "tuple header": lambda page: page[:-34] + b"\xff" + page[-33:],
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_page_raises_an_error_and_is_not_overwritten(cluster_factory, corruption):
    # Most clusters have no data checksums, which would detect the corruption first.
    server = cluster_factory.create_server({"ignore_checksum_failure": "on"})
    db = server.connect()
    db.run("CREATE SEQUENCE s; SELECT snowflake_ticket('s'), snowflake_next()")
    paths = db.fetch_row("SELECT pg_relation_filepath('s'), pg_relation_filepath('pgsnowflake.snowflake_mark')")
    server.stop()
    files = [server.data_directory / path for path in paths]
    corrupt_pages = {file: CORRUPTIONS[corruption](file.read_bytes()) for file in files}
    for file, page in corrupt_pages.items():
        file.write_bytes(page)
    server.start()

    db = server.connect()
    for call in ["next()", "batch(1)", "ticket('s')", "ticket_range('s', 5)"]:
        assert "is damaged" in db.expect_error("XX001", f"SELECT snowflake_{call}").message_primary
    assert db.fetch_value("SELECT error_code FROM snowflake_health()") == "XX001"
    db.run("CHECKPOINT")
    assert {file: file.read_bytes() for file in corrupt_pages} == corrupt_pages
    server.kill()
    server.start()
    assert server.create_database("other").fetch_value(NEXT) > 0
