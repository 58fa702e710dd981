"""No action in one database shifts the ID timestamps of another database, or exhausts its generators."""

import pytest

from harness import are_distinct, is_increasing

NEXT = "SELECT snowflake_next()"
CLOCK_DRIFT = "SELECT extract(epoch FROM snowflake_time(snowflake_next()) - clock_timestamp())"
MARK_SEQUENCE = "'pgsnowflake.snowflake_mark'"
NOW_MS = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"


def build_layout(tick_ms):
    bits = '"time_bits": 40, "datacenter_bits": 0, "machine_bits": 12, "sequence_bits": 8'
    return f"""'{{"tick_ms": {tick_ms}, {bits}}}'"""


@pytest.fixture
def tenants(cluster_factory):
    """A server, the owner's connection to one of its databases, and a connection to another database."""
    server = cluster_factory.create_server()
    server.psql("CREATE ROLE alice LOGIN")
    return server, server.create_database("rented", owner="alice"), server.connect()


def test_high_water_mark_hours_ahead_blocks_only_its_own_database(tenants):
    server, owner, other = tenants
    owner.run(f"SELECT setval({MARK_SEQUENCE}, {NOW_MS} + 3 * 3600000)")
    assert "more than 5 s ahead" in owner.expect_error("55000", NEXT).message_primary
    assert other.fetch_value(CLOCK_DRIFT) <= 0
    server.restart()
    server.connect("rented", "alice").expect_error("55000", NEXT)
    assert server.connect().fetch_value(CLOCK_DRIFT) <= 1


@pytest.mark.parametrize(
    "update_call",
    [
        f"setval({MARK_SEQUENCE}, (SELECT last_value FROM pgsnowflake.snowflake_mark))",
        f"setval({MARK_SEQUENCE}, {NOW_MS} + 3000)",
        f"nextval({MARK_SEQUENCE})",
        f"snowflake_ticket({MARK_SEQUENCE})",
    ],
)
def test_high_water_mark_seconds_ahead_delays_only_its_own_database(tenants, pool, update_call):
    _, owner, other = tenants
    owner.run(NEXT)

    def advance_mark():
        for _ in range(2):
            mark_ms = owner.fetch_value(f"SELECT {update_call}")
            id_time_ms = owner.fetch_value("SELECT extract(epoch FROM snowflake_time(snowflake_next())) * 1000")
            assert id_time_ms >= mark_ms

    future, drifts = pool.submit(advance_mark), []
    while not future.done():
        drifts.append(other.fetch_value(CLOCK_DRIFT + " FROM pg_sleep(0.02)"))
    future.result()
    assert len(drifts) > 10 and max([*drifts, other.fetch_value(CLOCK_DRIFT)]) <= 0


def test_high_water_mark_set_between_two_calls_in_one_statement_takes_effect(tenants):
    _, owner, _ = tenants
    for _ in range(20):
        setval = f"setval({MARK_SEQUENCE}, {NOW_MS} + 3600000)"
        owner.expect_error("55000", f"SELECT snowflake_next(), {setval}, snowflake_next()")
        owner.run(f"SELECT setval({MARK_SEQUENCE}, 0)")
        owner.run(NEXT)


@pytest.mark.parametrize(("preset", "node_count"), [("instagram", 8192), ("sonyflake", 65536)])
def test_every_node_of_a_preset_can_generate_ids(tenants, preset, node_count):
    _, owner, other = tenants
    expression = f"ARRAY(SELECT snowflake_next(0, n, '{preset}') FROM generate_series(0, {node_count - 1}) AS n)"
    first, second = owner.fetch_ids(expression), other.fetch_ids(expression)
    assert (second > first).all() and are_distinct(first, second)
    assert other.fetch_value("SELECT count(*) FROM pgsnowflake.snowflake_status") == node_count
    assert is_increasing(other.generate_ids(10, "snowflake_next('js53')"))


def test_custom_generator_limit_is_per_database(tenants):
    _, owner, other = tenants
    allocate_generators = f"SELECT snowflake_next(0, n, {build_layout(2)}) FROM generate_series(0, 2047) AS n"
    before = owner.fetch_column(allocate_generators)
    assert "2048" in owner.expect_error("54000", f"SELECT snowflake_next(0, 1, {build_layout(3)})").message_primary
    assert owner.fetch_value(f"SELECT error_code FROM snowflake_health({build_layout(3)})") == "54000"
    assert all(map(int.__lt__, before, owner.fetch_column(allocate_generators)))
    for db in (owner, other):
        db.run("SELECT snowflake_next(0, 0, layout) FROM pgsnowflake.snowflake_presets")
    other.run(f"SELECT snowflake_next(0, 1, {build_layout(3)})")


def test_failed_calls_allocate_no_generator(tenants):
    _, owner, _ = tenants
    owner.run("""DO $$ BEGIN FOR n IN 1..2100 LOOP BEGIN
        PERFORM snowflake_next(format('{"epoch": %s}', 4000000000000 + n)::snowflake_layout);
        RAISE 'generated an ID before the epoch';
    EXCEPTION WHEN sequence_generator_limit_exceeded THEN END; END LOOP; END $$""")
    assert owner.fetch_value(f"SELECT snowflake_next(0, 1, {build_layout(3)})") > 0


def test_high_water_mark_of_one_database_does_not_round_up_a_long_tick_in_another(cluster_factory):
    server = cluster_factory.create_server()
    owner, other = server.create_database("shop"), server.connect()
    layout = """'{"tick_ms": 1000, "time_bits": 32}'"""
    for _ in range(3):
        owner.run("SELECT setval('pgsnowflake.snowflake_mark', (extract(epoch FROM now()) * 1000)::bigint)")
        owner.generate_ids(1)
        assert other.fetch_value(f"SELECT snowflake_time(snowflake_next({layout}), {layout}) <= clock_timestamp()")
