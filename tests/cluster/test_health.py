"""snowflake_health reports the outcome that generating an ID would have, without generating one."""

from datetime import timedelta

import pytest

from harness.manual import read_example

HOUR = timedelta(hours=1)
NEXT = "SELECT snowflake_next()"
STATUS = "SELECT can_draw, error_code, problem, hint FROM snowflake_health()"
DRIFTS = "SELECT id_lead, mark_lead FROM snowflake_health()"


def are_near(drifts, *expected_drifts):
    pairs = zip(drifts, expected_drifts, strict=True)
    return all(abs(drift - expected) < timedelta(seconds=60) for drift, expected in pairs)


def test_any_role_can_call_health_before_the_first_id_without_side_effects(cluster_factory):
    server = cluster_factory.create_server({"pg_snowflake.datacenter": 3})
    server.psql("CREATE ROLE bob LOGIN")
    bob = server.connect(user="bob")
    bob.run("BEGIN READ ONLY")
    state_query = """SELECT last_value, (SELECT count(*) FROM pgsnowflake.snowflake_status)
                     FROM pgsnowflake.snowflake_mark"""
    before = bob.fetch_row(state_query), server.mark_file.read_text()
    zero = timedelta(0)
    assert bob.fetch_row("SELECT (snowflake_health()).*") == (3, 1, "configuration file", zero, zero, True, *[None] * 6)
    assert bob.fetch_rows(read_example("alert")) == []
    assert (bob.fetch_row(state_query), server.mark_file.read_text()) == before


def test_health_reports_the_node_and_its_source(db, connect):
    node_query = "SELECT machine, node_source, error_code FROM snowflake_health({})"
    admin = connect("postgres")
    admin.run(f"ALTER DATABASE {db.info.dbname} SET pg_snowflake.machine = 500")
    assert connect().fetch_row(node_query.format("")) == (500, "database", "22023")
    assert connect().fetch_row(node_query.format("'leaf'")) == (500, "database", None)
    admin.run("SET pg_snowflake.machine = -1")
    assert admin.fetch_row(node_query.format("")) == (None, None, "55000")


def test_health_reports_clock_drift_before_and_after_a_restart(cluster_factory):
    server = cluster_factory.create_server(clock=0)
    server.connect().generate_ids(1, "snowflake_next(7, 7)")
    server.set_clock(-3600)
    for _ in range(2):
        db = server.connect()
        assert are_near(db.fetch_row(DRIFTS), HOUR, HOUR) and db.fetch_row(STATUS)[0]
        assert len(db.fetch_rows(read_example("alert"))) == 1
        server.restart()


@pytest.mark.parametrize("fault", ["future mark", "clock jump", "file", "write", "machine"])
def test_health_reports_the_same_error_as_generation(cluster_factory, fault):
    server = cluster_factory.create_server({"pg_snowflake.machine": -1} if fault == "machine" else {}, clock=0)
    db, sqlstate = server.connect(), {"file": "XX001", "write": "58030"}.get(fault, "55000")
    if fault == "future mark":
        db.run("SELECT setval('pgsnowflake.snowflake_mark', 9223372036854775807)")
    elif fault == "clock jump":
        server.set_clock(40 * 86400)
    elif fault == "file":
        server.mark_file.write_text("invalid")
        server.mark_file.chmod(0o644)
    elif fault == "write":
        (server.data_directory / "pg_snowflake.mark.tmp").mkdir()
        server.mark_file.chmod(0o400)
        db.expect_error(sqlstate, NEXT)
    can_draw, code, problem, hint = db.fetch_row(STATUS)
    error = db.expect_error(sqlstate, NEXT)
    assert (can_draw, code, problem[:30], hint) == (False, sqlstate, error.message_primary[:30], error.message_hint)
    alert_query = read_example("alert").rstrip().rstrip(";")
    assert db.fetch_value(f"SELECT count(*) FROM ({alert_query}) AS alerts") == 1


def test_health_on_a_standby_predicts_the_outcome_after_promotion(cluster_factory):
    primary = cluster_factory.create_server(clock=0)
    standby = cluster_factory.create_standby(primary)
    monitor = standby.connect()
    assert monitor.fetch_row(STATUS)[0] and monitor.fetch_rows(read_example("alert")) == []

    primary.set_clock(3 * 86400)
    primary.connect().generate_ids(1)
    standby.wait_for_replay(primary)
    assert "more than a day ahead" in monitor.fetch_row(STATUS)[2]
    assert are_near(monitor.fetch_row(DRIFTS), timedelta(0), 72 * HOUR)
    standby.promote()
    monitor.expect_error("55000", NEXT)
