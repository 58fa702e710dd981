"""snowflake_ticket, snowflake_ticket_range and snowflake_stripe."""

import numpy as np
import pytest

from harness import are_distinct, is_increasing
from harness.manual import read_example

CALL = "snowflake_ticket('s')"
TICKET = f"SELECT {CALL}"


def test_tickets_are_gapless_and_ordered_across_connections(db, connect, pool):
    db.run("CREATE SEQUENCE s CACHE 50")
    assert [session.fetch_value(TICKET) for session in [db, connect()] * 100] == list(range(1, 201))
    batches = list(pool.map(lambda session: session.generate_ids(200_000, CALL), [connect() for _ in range(8)]))
    assert all(map(is_increasing, batches))
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(201, 1_600_201))


def test_tickets_ranges_and_nextval_return_distinct_values(db, connect, pool):
    db.run("CREATE SEQUENCE s")
    range_query = "(SELECT generate_series(first, last, step) FROM snowflake_ticket_range('s', 300))"

    def run_client(call):
        session = connect()
        batches = [
            session.generate_ids(300, call) if call else session.fetch_ids(f"ARRAY{range_query}") for _ in range(100)
        ]
        return np.concatenate(batches)

    batches = list(pool.map(run_client, [CALL, CALL, "nextval('s')", None]))
    assert all(map(is_increasing, batches)) and are_distinct(*batches)


def test_alternating_with_nextval_does_not_exhaust_an_integer_sequence(db):
    db.run("CREATE SEQUENCE s AS integer")
    db.generate_ids(1_000_000, CALL)
    start = db.fetch_value("SELECT nextval('s')")
    numbers = [db.fetch_value(sql) for sql in [TICKET, "SELECT nextval('s')"] * 300]
    assert is_increasing(numbers) and numbers[-1] - start < 2000


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("START 10 INCREMENT 5 MAXVALUE 24", [10, 15, 20]),
        ("INCREMENT -2 MINVALUE -5", [-1, -3, -5]),
        ("START 9223372036854775806", [2**63 - 2, 2**63 - 1]),
        ("AS smallint", list(range(1, 32768))),
    ],
)
def test_tickets_follow_start_increment_and_bounds(db, options, expected):
    db.run(f"CREATE SEQUENCE s {options}")
    db.expect_error("2200H", "SELECT snowflake_ticket_range('s', %s)", len(expected) + 1)
    assert db.generate_ids(len(expected), CALL).tolist() == expected
    db.expect_error("2200H", TICKET)
    db.expect_error("2200H", "SELECT nextval('s')")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("SELECT setval('s', 5)", 6),
        ("SELECT setval('s', 900000, false)", 900_000),
        ("BEGIN; SELECT setval('s', 900000); ROLLBACK", 900_001),
        ("ALTER SEQUENCE s RESTART 7", 7),
        ("TRUNCATE t RESTART IDENTITY", 1),
        ("DROP SEQUENCE s; CREATE SEQUENCE s", 1),
        (f"BEGIN; ALTER SEQUENCE s RESTART; {TICKET} FROM generate_series(1, 1000); ROLLBACK", 1001),
        (f"BEGIN; SAVEPOINT p; TRUNCATE t RESTART IDENTITY; {TICKET}; ROLLBACK TO p; COMMIT", 1001),
    ],
)
@pytest.mark.parametrize("changed_by", ["same session", "other session"])
def test_next_ticket_reflects_changes_to_the_sequence(db, connect, change, expected, changed_by):
    db.run("CREATE TABLE t (id bigint); CREATE SEQUENCE s OWNED BY t.id")
    db.generate_ids(1000, CALL)
    (db if changed_by == "same session" else connect()).run(change)
    assert db.fetch_value(TICKET) == expected


def test_function_sees_sequence_changes_made_earlier_in_its_transaction(db):
    db.run(f"""
        CREATE SEQUENCE s; CREATE TABLE t (id bigint);
        CREATE FUNCTION f() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN {CALL}; END $$;
        DO $$ BEGIN
            PERFORM f() FROM generate_series(1, 1000);
            INSERT INTO t VALUES (5000);
            PERFORM setval('s', max(id)) FROM t;
            ASSERT f() = 5001;
            PERFORM f() FROM generate_series(1, 999);
            BEGIN
                ALTER SEQUENCE s RESTART;
                ASSERT f() = 1;
                PERFORM f() FROM generate_series(1, 100);
                RAISE division_by_zero;
            EXCEPTION WHEN division_by_zero THEN
                ASSERT f() = 6001;
            END;
        END $$""")
    assert db.fetch_value(TICKET) == 6002


def test_setval_takes_effect_between_two_tickets_of_one_query_string(db):
    db.run(f"""CREATE SEQUENCE s;
               CREATE FUNCTION f() RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN {CALL}; END $$""")
    db.generate_ids(1000, CALL)
    db.run("DO $$ BEGIN PERFORM f(); PERFORM setval('s', 900000); ASSERT f() = 900001; END $$")
    db.generate_ids(1000, CALL)
    assert db.fetch_column("SELECT f() + 0 * setval('s', 5) FROM generate_series(1, 2)")[1] == 6


@pytest.mark.parametrize(
    "query",
    [
        "SELECT (snowflake_ticket_range('s', 10)).*",
        "SELECT * FROM snowflake_ticket_range('s', 10)",
        "SELECT (r).* FROM (SELECT snowflake_ticket_range('s', 10) AS r) AS t",
        "SELECT (snowflake_ticket_range('s', 10)).first, (snowflake_ticket_range('s', 10)).last, 1",
        "SELECT * FROM wrapped()",
        "SELECT (snowflake_ticket_range('s', count(*))).* FROM generate_series(1, 10) GROUP BY true::text ORDER BY 1",
        "SELECT DISTINCT (snowflake_ticket_range('s', 10)).* ORDER BY 2",
        "SELECT * FROM snowflake_ticket_range('s', (SELECT 10))",
        "SELECT (r).* FROM (SELECT snowflake_ticket_range('s', (SELECT 10)) AS r) AS t",
    ],
)
def test_ticket_range_is_allocated_once_in_any_call_syntax(db, query):
    db.run("""CREATE SEQUENCE s; CREATE FUNCTION wrapped(OUT a bigint, OUT b bigint, OUT c bigint) LANGUAGE plpgsql
              AS $$ DECLARE r record := snowflake_ticket_range('s', 10);
              BEGIN a := r.first; b := r.last; c := 1; END $$""")
    assert [db.fetch_row(query), db.fetch_row(query)] == [(1, 10, 1), (11, 20, 1)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT (snowflake_ticket_range('s', (SELECT 10))).*",
        "SELECT (snowflake_ticket_range('s', n)).* FROM (SELECT (SELECT 10) AS n) AS t",
        "SELECT (snowflake_ticket_range('s', 10)).* GROUP BY 1",
        "INSERT INTO blocks VALUES ((snowflake_ticket_range('s', (SELECT 10))).*)",
        "INSERT INTO blocks SELECT (snowflake_ticket_range((SELECT 's'::regclass), 10)).*",
        "CREATE VIEW v AS SELECT (snowflake_ticket_range('s', (SELECT 10))).*; TABLE v",
    ],
)
def test_ticket_range_that_the_planner_would_evaluate_per_column_is_rejected(db, query):
    db.run("CREATE SEQUENCE s; CREATE TABLE blocks (first int, last int, step int)")
    assert "another range" in db.expect_error("0A000", query).message_primary


def test_setval_takes_effect_on_a_sequence_that_is_not_yet_wal_logged(cluster_factory):
    db = cluster_factory.create_server({"wal_level": "minimal", "max_wal_senders": 0}).connect()
    db.run("BEGIN; CREATE SEQUENCE s")
    tickets = db.fetch_column("""SELECT snowflake_ticket('s') + CASE n WHEN 20 THEN 0 * setval('s', 5000) ELSE 0 END
                               FROM generate_series(1, 21) AS n""")
    assert tickets[-2:] == [20, 5001]


def test_crash_skips_tickets_but_never_repeats_one(cluster_factory):
    server = cluster_factory.create_server({"wal_writer_delay": "10s"})
    server.psql("CREATE SEQUENCE s; CREATE SEQUENCE small AS integer")
    batches = []
    for count in (1, 100, 3_000_000):
        db = server.connect()
        db.run("BEGIN")
        batches += [db.generate_ids(count, CALL)]
        db.generate_ids(count, "snowflake_ticket('small')")
        server.kill()
        server.start()
    db = server.connect()
    assert is_increasing(*batches, db.generate_ids(1, "nextval('s')"), db.generate_ids(1, CALL))
    assert db.fetch_value("SELECT last_value FROM small") < 3_000_101 + 2**31 / 500


def test_thousands_of_interleaved_sequences_skip_no_tickets(db):
    for batch in range(10):
        db.run("".join(f"CREATE SEQUENCE s_{batch}_{n};" for n in range(500)))
    sequences = db.fetch_column("SELECT oid FROM pg_class WHERE relname LIKE 's\\_%' AND relkind = 'S'")
    query = "SELECT DISTINCT snowflake_ticket(oid) FROM unnest(%s::oid[]) AS oid"
    rounds = [db.fetch_column(query, sequences[:2500]) + db.fetch_column(query, sequences[2500:]) for _ in range(9)]
    assert rounds == [[number] * 2 for number in range(1, 10)]


def test_usage_privilege_is_checked_in_every_statement(db, connect):
    db.run("CREATE SEQUENCE s")
    db.generate_ids(100, CALL)
    bob = connect("bob")
    bob.expect_error("42501", TICKET)
    bob.expect_error("42501", "SELECT snowflake_ticket_range('s', 1)")
    db.run("GRANT USAGE ON s TO bob")
    assert bob.fetch_value(TICKET) == 101
    bob.expect_error("42501", "SELECT snowflake_stripe('s', 1, 2)")
    db.run("REVOKE USAGE ON s FROM bob")
    bob.expect_error("42501", TICKET)


def test_invalid_arguments_and_unsupported_sequences_are_rejected(db):
    db.run("CREATE SEQUENCE s; CREATE SEQUENCE cycling CYCLE; CREATE TEMP SEQUENCE temporary; CREATE TABLE t ()")
    for sqlstate, call in [
        ("22023", "ticket('cycling')"),
        ("22023", "ticket('temporary')"),
        ("42809", "ticket('t')"),
        ("42P01", "ticket(0)"),
        ("22004", "ticket(NULL)"),
        ("22004", "ticket_range('s', NULL)"),
        ("22023", "ticket_range('s', 0)"),
        ("22023", "ticket_range('s', 1000000001)"),
        ("22004", "stripe('s', NULL, 2)"),
        ("22023", "stripe('s', 0, 2)"),
        ("22023", "stripe('s', 3, 2)"),
        ("22023", "stripe('cycling', 1, 2)"),
        ("42809", "stripe('t', 1, 2)"),
        ("2200H", "stripe('s', 1, 2, 9223372036854775807)"),
    ]:
        db.expect_error(sqlstate, f"SELECT snowflake_{call}")
    db.expect_error("22023", "CREATE UNLOGGED SEQUENCE u; SELECT snowflake_ticket('u')")
    db.expect_error("25006", f"BEGIN; {TICKET}; SET TRANSACTION READ ONLY; {TICKET}")


def test_stripe_starts_above_earlier_tickets_and_survives_restart_identity(db):
    db.run("CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME s))")
    assert [db.fetch_value("SELECT snowflake_stripe('s', 3, 3)") for _ in range(2)] == [3, 3]
    before = db.generate_ids(1000, CALL)
    db.run("SELECT snowflake_stripe('s', 2, 5)")
    after = db.generate_ids(1000, CALL)
    assert is_increasing(before, after) and set(before % 3) == {0} and set(after % 5) == {2}
    assert db.fetch_value("SELECT snowflake_stripe('s', 2, 5, above => 1000002)") == 1_000_007
    db.run("TRUNCATE t RESTART IDENTITY")
    assert db.fetch_value("INSERT INTO t DEFAULT VALUES RETURNING id") % 5 == 2


def test_restriping_from_two_active_servers_to_three_causes_no_duplicates(cluster_factory, pool):
    servers = [cluster_factory.create_server() for _ in range(3)]
    for number, server in enumerate(servers[:2], 1):
        server.psql(f"\\set server {number}\n" + read_example("stripe-start"))
    batches = []

    def run_under_load(active_servers, action):
        call = "snowflake_ticket('order_numbers')"

        def run_client(db):
            return [db.generate_ids(200, call) for _ in range(40)]

        clients = [pool.submit(run_client, server.connect()) for server in active_servers]
        action()
        batches.extend(batch for client in clients for batch in client.result())

    for server in servers[:2]:
        run_under_load(servers[:2], lambda server=server: server.psql(read_example("stripe-fence")))
    servers[2].psql("CREATE SEQUENCE order_numbers")
    servers[2].psql("\\set server 3\n" + read_example("stripe-grow"))
    for number, server in enumerate(servers[:2], 1):
        run_under_load(servers, lambda s=server, n=number: s.psql(f"\\set server {n}\n" + read_example("stripe-grow")))
    run_under_load(servers, lambda: None)
    assert are_distinct(*batches)
    assert {int(batch[-1]) % 3 for batch in batches[-120:]} == {0, 1, 2}
