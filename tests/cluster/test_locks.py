"""How adopt, revert, partition and expire acquire their locks while other clients are active."""

import pytest

from harness import wait_until

CREATE_TABLES = """
    CREATE TABLE t (id serial PRIMARY KEY, n int); CREATE TABLE child (t int REFERENCES t);
    CREATE VIEW seen AS SELECT id FROM t; CREATE VIEW outer_view AS TABLE seen; GRANT SELECT ON seen TO bob;
    INSERT INTO t DEFAULT VALUES;
    CREATE TABLE s (id snowflake_serial PRIMARY KEY); CREATE TABLE s_child (s bigint REFERENCES s);
    CREATE VIEW s_seen AS TABLE s; INSERT INTO s VALUES (1);
    CREATE TABLE p (id snowflake_serial PRIMARY KEY, t bigint DEFAULT 1 REFERENCES t) PARTITION BY RANGE (id);
    SELECT snowflake_partition('p', now() - interval '3 days', now() + '1 day', '1 day')"""
ADOPT = "SELECT snowflake_adopt('t', 'id')"
REVERT = "SELECT snowflake_revert('s', 'id')"
PARTITION = "SELECT snowflake_partition('p', now(), now() + '9 days', '1 day')"
EXPIRE = "SELECT snowflake_expire('p', now() - interval '1 day')"
DETACH = "SELECT snowflake_expire('p', now() - interval '1 day', keep_table => true)"
OPERATIONS = [ADOPT, REVERT, PARTITION, EXPIRE]
INSERTS = [f"INSERT INTO {table} DEFAULT VALUES" for table in "tsp"]
SLEEP = "SELECT pg_sleep(0.002)"
WRITE_BOTH = f"INSERT INTO t DEFAULT VALUES; {SLEEP}; INSERT INTO child VALUES (1); INSERT INTO p DEFAULT VALUES"
WRITE_CHILD = f"INSERT INTO child VALUES (1); {SLEEP}"


@pytest.fixture(autouse=True)
def tables(db):
    db.run(CREATE_TABLES)


def fetch_locks(db, session):
    return db.fetch_rows(
        "SELECT relation::regclass::text, mode FROM pg_locks JOIN pg_class ON oid = relation"
        " WHERE pid = %s AND relowner = 'alice'::regrole AND relkind IN ('r', 'p') AND mode <> 'AccessShareLock'",
        session.info.backend_pid,
    )


@pytest.mark.parametrize("operation", [ADOPT, REVERT, EXPIRE, DETACH])
def test_operation_neither_holds_nor_requests_locks_while_a_reader_blocks_it(db, connect, pool, traffic, operation):
    reader, caller = connect(), connect()
    reader.run("BEGIN; SELECT count(*) FROM t, s, p")
    with traffic(*[f"SET lock_timeout = 20; {insert}" for insert in INSERTS]) as wait_for_progress:
        future = pool.submit(caller.fetch_column, operation)
        for _ in range(10):
            db.wait_for_pg_sleep(caller)
            wait_for_progress()
            assert fetch_locks(db, caller) == [] and not future.done()
    reader.run("COMMIT")
    assert future.result()


def test_partitioning_is_not_blocked_by_a_reader(db, connect):
    connect().run("BEGIN; SELECT count(*) FROM t, p")
    db.run("SET lock_timeout = '5 s'")
    assert db.fetch_column(PARTITION)


@pytest.mark.parametrize(
    ("operation", "client_statements"),
    [
        (ADOPT, [WRITE_CHILD] * 4),
        (ADOPT, [WRITE_BOTH] * 4),
        (ADOPT, [WRITE_CHILD, WRITE_BOTH] * 4),
        (ADOPT, [f"SELECT count(*) FROM outer_view; {SLEEP}"] * 4),
        (ADOPT, [f"SELECT count(*) FROM t; {SLEEP}; UPDATE t SET n = 1", WRITE_CHILD] * 2),
        (REVERT, [f"INSERT INTO s_child VALUES (1); {SLEEP}", f"TABLE s_seen; {SLEEP}"] * 2),
        (PARTITION, [WRITE_BOTH, f"INSERT INTO p DEFAULT VALUES; {SLEEP}"] * 2),
        (EXPIRE, [WRITE_BOTH, f"INSERT INTO p DEFAULT VALUES; {SLEEP}"] * 2),
        (DETACH, [WRITE_BOTH, f"INSERT INTO p DEFAULT VALUES; {SLEEP}"] * 2),
    ],
)
def test_operation_causes_no_error_in_concurrent_clients(db, traffic, operation, client_statements):
    with traffic(*client_statements):
        assert db.fetch_column(operation)


def test_writer_of_two_tables_commits_while_the_operation_waits(db, connect, pool):
    writer, caller = connect(), connect()
    writer.run("BEGIN; INSERT INTO t DEFAULT VALUES")
    future = pool.submit(caller.fetch_column, PARTITION)
    db.wait_for_pg_sleep(caller)
    writer.run("INSERT INTO p DEFAULT VALUES; COMMIT")
    assert future.result()


def test_moving_rows_from_the_default_partition_fails_no_insert_and_hides_no_row(db, traffic):
    db.run("""CREATE TABLE d (id snowflake_serial PRIMARY KEY) PARTITION BY RANGE (id);
              CREATE TABLE rest PARTITION OF d DEFAULT; INSERT INTO d DEFAULT VALUES""")
    with traffic(*["INSERT INTO d DEFAULT VALUES", "SELECT 1 / count(*) FROM d"] * 2):
        db.run("SELECT snowflake_partition('d', now() - interval '1 hour', now() + '1 day', '1 day')")
    assert db.fetch_column("TABLE rest") == []


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("blocker", ["INSERT INTO t DEFAULT VALUES; TABLE s; TABLE p", "LOCK t, s, p"])
def test_lock_timeout_error_reports_the_blocking_process(db, connect, operation, blocker):
    other = connect()
    other.run(f"BEGIN; {blocker}")
    db.run("SET lock_timeout = '300 ms'")
    assert f"process {other.info.backend_pid} holds" in db.expect_error("55P03", operation).message_primary


def test_lock_wait_can_be_cancelled(db, connect):
    connect().run("BEGIN; TABLE t")
    db.expect_error("57014", f"SET statement_timeout = 500; {ADOPT}")


def test_operation_fails_instead_of_waiting_for_a_client_that_it_blocks(db, connect, pool):
    db.run(f"BEGIN; {REVERT}")
    client = pool.submit(connect().run, "INSERT INTO t DEFAULT VALUES; INSERT INTO s DEFAULT VALUES")
    wait_until(lambda: db.fetch_value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
    assert "waiting for this transaction" in db.expect_error("55P03", ADOPT).message_hint
    db.run("ROLLBACK")
    client.result()


@pytest.mark.parametrize("prefix", ["", "toast."])
def test_lock_request_cancels_autovacuum(cluster_factory, prefix):
    server = cluster_factory.create_server({"autovacuum_naptime": 1})
    server.psql(f"""
        CREATE ROLE alice LOGIN; CREATE TABLE t (id serial, body text)
            WITH ({prefix}autovacuum_vacuum_cost_delay = 100, {prefix}autovacuum_vacuum_cost_limit = 1);
        GRANT CREATE ON SCHEMA public TO alice; ALTER TABLE t OWNER TO alice, ALTER body SET STORAGE EXTERNAL;
        INSERT INTO t (body) SELECT repeat('x', {5000 if prefix else 1500}) FROM generate_series(1, 5000);
        -- On PostgreSQL 19 the adoption's scan marks pages without dead rows all-visible, and the vacuum skips them.
        DELETE FROM t WHERE id % 2 = 0""")
    db = server.connect(user="alice")
    vacuumed_oid = f"SELECT {'reltoastrelid' if prefix else 'oid'} FROM pg_class WHERE relname = 't'"
    wait_until(lambda: db.fetch_value(f"SELECT count(*) FROM pg_locks WHERE relation = ({vacuumed_oid})"))
    db.run(f"SET lock_timeout = '20 s'; {ADOPT}")
    assert "canceling autovacuum task" in server.read_log()


def test_concurrent_index_build_is_not_aborted_by_a_deadlock(db, connect, pool):
    db.run("""CREATE FUNCTION slow(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
              AS 'BEGIN PERFORM pg_sleep(0.7); RETURN $1; END'""")
    builder = connect()
    build = pool.submit(builder.run, "CREATE INDEX CONCURRENTLY ON t (slow(id))")
    db.wait_for_pg_sleep(builder)
    future = pool.submit(connect().expect_error, "55P03", PARTITION)
    while not future.done():
        long_waits = "SELECT pid FROM pg_locks WHERE relation > 0 AND waitstart < now() - interval '0.6 s'"
        assert db.fetch_column(long_waits) == []
    assert f"process {builder.info.backend_pid}" in future.result().message_primary
    build.result()


def test_long_operation_is_not_retried_after_an_additional_lock_times_out(db, connect):
    db.run("""CREATE SEQUENCE tries; CREATE TABLE hidden ();
              CREATE FUNCTION slow() RETURNS bigint LANGUAGE plpgsql
                  AS $$ BEGIN PERFORM nextval('public.tries'), pg_sleep(0.4);
                      RETURN length(query_to_xml('TABLE public.hidden', true, true, '')::text); END $$;
              CREATE MATERIALIZED VIEW m AS SELECT id, slow() FROM t""")
    connect().run("BEGIN; LOCK hidden")
    assert "an additional lock" in db.expect_error("55P03", f"SET lock_timeout = '3 s'; {ADOPT}").message_primary
    assert db.fetch_value("SELECT last_value FROM tries") == 2


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_isolation_levels_above_read_committed_are_rejected(db, operation, level):
    db.expect_error("25000", f"BEGIN ISOLATION LEVEL {level}; {operation}")


@pytest.mark.parametrize(
    ("change", "expected_condition"),
    [
        ("REVOKE SELECT ON seen FROM bob", "NOT has_table_privilege('bob', 'seen', 'SELECT')"),
        ("GRANT UPDATE (id) ON seen TO bob", "has_column_privilege('bob', 'seen', 'id', 'UPDATE')"),
        (
            "ALTER VIEW seen SET (security_barrier)",
            "reloptions = '{security_barrier=true}' FROM pg_class WHERE relname = 'seen'",
        ),
        ("CREATE VIEW late AS TABLE t", "pg_typeof((SELECT max(id) FROM late)) = 'bigint'::regtype"),
        ("CREATE TABLE late (t int REFERENCES t)", "pg_typeof((SELECT max(t) FROM late)) = 'bigint'::regtype"),
    ],
)
def test_change_committed_during_the_lock_wait_is_preserved(db, connect, pool, change, expected_condition):
    caller = connect()
    db.run(f"BEGIN; {change}")
    future = pool.submit(caller.run, ADOPT)
    db.wait_for_pg_sleep(caller)
    db.run("COMMIT")
    future.result()
    assert db.fetch_value(f"SELECT {expected_condition}")


@pytest.mark.parametrize("change", ["REVOKE SELECT ON seen FROM bob", "GRANT UPDATE (id) ON seen TO bob"])
def test_grants_cannot_change_between_planning_and_dropping_a_view(db, connect, pool, change):
    admin, caller = connect("postgres"), connect()
    admin.run("""CREATE FUNCTION pause() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0
                     AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END';
                 CREATE EVENT TRIGGER pause ON ddl_command_start WHEN TAG IN ('DROP SEQUENCE') EXECUTE FUNCTION pause();
                 SELECT pg_advisory_lock(1)""")
    future = pool.submit(caller.run, ADOPT)
    wait_until(lambda: db.fetch_value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    with admin:
        db.expect_error("55P03", f"SET lock_timeout = 50; {change}")
    future.result()


@pytest.mark.parametrize(
    ("change", "sqlstate"),
    [("INSERT INTO big VALUES (9e18)", "22023"), ("ALTER TABLE big ADD CHECK (id < 1000)", "23514")],
)
def test_blocker_committed_during_the_lock_wait_is_detected(db, connect, pool, change, sqlstate):
    db.run("CREATE TABLE big (id bigserial PRIMARY KEY)")
    caller = connect()
    db.run("BEGIN; TABLE big")
    future = pool.submit(caller.expect_error, sqlstate, "SELECT snowflake_adopt('big', 'id')")
    db.wait_for_pg_sleep(caller)
    db.run(f"{change}; COMMIT")
    future.result()


def test_bigint_key_is_scanned_before_locking_and_only_its_table_is_locked(db, connect, pool):
    db.run("""CREATE TABLE big (tenant int DEFAULT 1, id bigserial, PRIMARY KEY (tenant, id));
              CREATE TABLE refers (tenant int, id bigint, FOREIGN KEY (tenant, id) REFERENCES big);
              INSERT INTO big SELECT FROM generate_series(1, 100000); SET max_parallel_workers_per_gather = 0""")
    tuple_count_query = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ '^big'"
    db.run("BEGIN")
    before = db.fetch_value(tuple_count_query)
    db.run("SELECT snowflake_adopt('big', 'id')")
    # The check scans for the maximum and for negative keys. A scan under the locks would be a third.
    assert 200000 <= db.fetch_value(tuple_count_query) - before < 300000
    assert fetch_locks(db, db) == [("big", "AccessExclusiveLock")]
