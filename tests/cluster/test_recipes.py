"""The outbox poller, the exporter and the DuckDB macros of docs/recipes.md. test_manual.py runs the other recipes."""

import contextlib
import http.client
import json
import math
import re
import subprocess

import duckdb
import psycopg
import pytest

from harness import wait_until
from harness.leases import build_lease_settings, create_registry
from harness.manual import read_example
from harness.projects import CACHE, EXAMPLES

POLL = read_example("outbox-poll")
INSERT = "INSERT INTO outbox (payload) SELECT '{{}}' FROM generate_series(1, {})"
# The transaction gets its XID before its IDs, and commits after them, so the three orders differ.
WRITE = f"""BEGIN; SELECT pg_current_xact_id(), pg_sleep(random() / 50);
            {INSERT.format("(random() ^ 4 * 150)::int + 1")}; SELECT pg_sleep(random() / 50)"""


@pytest.fixture
def outbox(db):
    db.run(read_example("outbox-tables"))


def poll_ids(db):
    return [id for id, _ in db.fetch_rows(POLL)]


def drain_outbox(db):
    """Returns the IDs of every remaining batch. The writers must have stopped."""
    # Autovacuum can have an XID.
    wait_until(lambda: db.fetch_value("SELECT pg_snapshot_xmin(s) = pg_snapshot_xmax(s) FROM pg_current_snapshot() s"))
    return [id for batch in iter(lambda: poll_ids(db), []) for id in batch]


def test_two_pollers_deliver_each_row_once_beside_eight_writers(db, outbox, connect, pool):
    def run_writer(session):
        for index in range(20):
            session.run(f"{WRITE}; {'COMMIT' if index % 10 else 'ROLLBACK'}")

    def run_poller(session):
        ids = []
        while not all(writer.done() for writer in writers):
            with session.transaction():
                ids += poll_ids(session)
                session.run("SELECT pg_sleep(0.002)")
        return ids

    writers = [pool.submit(run_writer, connect()) for _ in range(8)]
    first, second = pool.map(run_poller, [connect(), connect()])
    for writer in writers:
        writer.result()
    assert first and second
    delivered = first + second + drain_outbox(db)
    expected = db.fetch_column("SELECT id FROM outbox")
    assert (len(delivered), set(delivered)) == (len(expected), set(expected))


def test_poller_waits_for_an_older_transaction_and_repeats_a_batch_after_a_rollback(db, outbox, connect):
    writer = connect()
    writer.run(f"BEGIN; {INSERT.format(150)}")
    db.run(INSERT.format(1))
    assert poll_ids(db) == []
    writer.run("COMMIT")
    expected = db.fetch_column("SELECT id FROM outbox ORDER BY id")
    db.run("BEGIN")
    assert wait_until(lambda: poll_ids(db)) == expected[:100]
    db.run("ROLLBACK")
    assert drain_outbox(db) == expected


def test_poller_starts_its_index_scan_at_the_cursor(db, outbox):
    db.run(f"{INSERT.format(5000)}; ANALYZE outbox")
    assert any("Index Cond: ((ROW(xid, id) > " in line for line in db.fetch_column(f"EXPLAIN {POLL}"))


def test_reset_delivers_each_remaining_row_after_a_restore_into_a_younger_cluster(db, outbox):
    db.run(INSERT.format(150))
    delivered = wait_until(lambda: poll_ids(db))
    for table in ["outbox", "outbox_cursor"]:
        db.run(f"UPDATE {table} SET xid = (xid::text::bigint + 1000000)::text::xid8")
    assert drain_outbox(db) == []
    db.run(read_example("outbox-reset"))
    db.run(INSERT.format(1))
    remaining = drain_outbox(db)
    assert (len(remaining), remaining) == (51, db.fetch_column("SELECT id FROM outbox ORDER BY id"))
    assert not set(remaining) & set(delivered)


PROMETHEUS_BIN_DIRECTORY = CACHE / "prometheus" / "usr" / "bin"
TARGET_LABELS = 'job="pg_snowflake",instance="db1"'
DAY = 86400


@contextlib.contextmanager
def run_exporter(server):
    """Runs postgres_exporter as the role `monitor`. Yields a function that returns the value of each series."""
    log_file = server.base_directory / "exporter.log"
    command = [
        PROMETHEUS_BIN_DIRECTORY / "prometheus-postgres-exporter",
        f"--extend.query-path={EXAMPLES / 'prometheus' / 'queries.yml'}",
        "--web.listen-address=127.0.0.1:0",
    ]
    env = {"DATA_SOURCE_NAME": f"host={server.base_directory} user=monitor dbname=postgres sslmode=disable"}

    def scrape_metrics():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            text = response.read().decode()
        assert response.status == 200, text
        samples = re.findall(r"(?m)^(pg_snowflake_\w+|pg_exporter_last_scrape_error)(?:\{(.*)\})? (\S+)$", text)
        return {(name, labels): float(value) for name, labels, value in samples} | {("up", ""): 1}

    with (
        log_file.open("w") as log,
        subprocess.Popen(command, env=env, stderr=log, cwd=server.base_directory) as process,
    ):
        try:
            port = int(wait_until(lambda: re.search(r"address=127.0.0.1:(\d+)", log_file.read_text()), 30)[1])
            yield scrape_metrics
        finally:
            process.kill()


def get_metric(metrics, name, table=None):
    (value,) = (
        value
        for (series_name, labels), value in metrics.items()
        if series_name == f"pg_snowflake_{name}" and (table is None or f'table_name="{table}"' in labels)
    )
    return value


@pytest.fixture
def check_alerts(tmp_path):
    """Returns a function that asserts which alerts fire, with their tables, if `metrics` last for 20 minutes."""

    def run_promtool(metrics, *expected_alerts):
        series = [
            {
                "series": f"{name}{{{TARGET_LABELS},{labels}}}",
                "values": f"{json.dumps(value)} ".replace("inity", "") * 21,
            }
            for (name, labels), value in metrics.items()
        ]
        samples = [
            {
                "labels": f'{{alertname="Snowflake{name}",table_name="{table}"}}'.replace(',table_name=""', ""),
                "value": 1,
            }
            for name, _, table in (alert.partition(" ") for alert in expected_alerts)
        ]
        query = 'count by (alertname, table_name) (ALERTS{alertstate="firing"})'
        # No alert fires on a single scrape.
        checks = [{"expr": query, "eval_time": "0m"}, {"expr": query, "eval_time": "20m", "exp_samples": samples}]
        tests = [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]
        file = tmp_path / "alerts_test.json"
        file.write_text(json.dumps({"rule_files": [str(EXAMPLES / "prometheus" / "alerts.yml")], "tests": tests}))
        command = PROMETHEUS_BIN_DIRECTORY / "promtool", "test", "rules", file
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stdout + result.stderr

    return run_promtool


def test_exporter_reports_clock_drift_in_seconds_on_a_primary_and_a_standby(cluster_factory, check_alerts):
    primary = cluster_factory.create_server(clock=0)
    db = primary.connect()
    db.run("CREATE TABLE orders (id bigserial, snowflake_id bigint DEFAULT snowflake_next())")
    db.run(read_example("monitor-role").replace("FOR ROLE app ", ""))
    standby = cluster_factory.create_standby(primary)
    with run_exporter(primary) as scrape_primary, run_exporter(standby) as scrape_standby:
        for metrics in scrape_primary(), scrape_standby():
            assert get_metric(metrics, "can_draw") == 1 and 0 <= get_metric(metrics, "id_lead_seconds") < 5
            assert math.isnan(get_metric(metrics, "lease_left_seconds"))
            check_alerts(metrics)

        primary.set_clock(3 * DAY)
        db.generate_ids(1)
        primary.set_clock(0)
        standby.wait_for_replay(primary)
        metrics = scrape_primary()
        assert get_metric(metrics, "id_lead_seconds") == pytest.approx(3 * DAY, abs=60)
        assert get_metric(metrics, "mark_lead_seconds") == pytest.approx(3 * DAY, abs=60)
        check_alerts(metrics, "ClockBehind")
        metrics = scrape_standby()
        assert get_metric(metrics, "mark_lead_seconds") == pytest.approx(3 * DAY, abs=60)
        check_alerts(metrics, "CannotGenerate")


def test_exporter_reports_a_lease_and_its_failure(cluster_factory, check_alerts):
    registry = create_registry(cluster_factory)
    server = cluster_factory.create_server(build_lease_settings(registry, lease_time="5min"))
    db = server.connect()
    db.run("CREATE ROLE monitor LOGIN")
    db.generate_ids(1)
    with run_exporter(server) as scrape_metrics:
        metrics = scrape_metrics()
        lease_left = db.fetch_value("SELECT lease_left FROM snowflake_health()").total_seconds()
        assert lease_left > 0 and get_metric(metrics, "lease_left_seconds") == pytest.approx(lease_left, abs=15)
        check_alerts(metrics)

        registry.stop()
        wait_until(lambda: db.fetch_value("SELECT lease_problem FROM snowflake_health()"))
        check_alerts(scrape_metrics(), "LeaseProblem")


def test_exporter_reports_keys_partitions_adoptions_and_its_own_failure(cluster_factory, check_alerts):
    server = cluster_factory.create_server()
    db = server.connect()
    db.run(f"""
        CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app; {read_example("monitor-role")}
        CREATE TABLE unreadable (id serial);
        SET ROLE app;
        CREATE TABLE above_limit (id serial); SELECT setval('above_limit_id_seq', (0.76 * 2 ^ 31)::integer);
        CREATE TABLE below_limit (id serial); SELECT setval('below_limit_id_seq', (0.74 * 2 ^ 31)::integer);
        CREATE TABLE uuids (id uuid DEFAULT snowflake_uuid7());
        CREATE TABLE unbounded (id bigint DEFAULT snowflake_next()) PARTITION BY RANGE (id);
        CREATE TABLE unbounded_all PARTITION OF unbounded FOR VALUES FROM (MINVALUE) TO (MAXVALUE);
        RESET ROLE""")
    for day_count in 5, 8:
        db.run(f"""
            CREATE TABLE days_{day_count} (id bigint DEFAULT snowflake_next('js53')) PARTITION BY RANGE (id);
            SELECT snowflake_partition('days_{day_count}', now(), now() + interval '{day_count} days', '1 day')""")
    db.run("""
        CREATE TABLE adopted (id integer PRIMARY KEY); INSERT INTO adopted VALUES (1);
        CREATE FUNCTION terminate_backend() RETURNS event_trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10); END';
        CREATE EVENT TRIGGER interrupt ON ddl_command_start WHEN TAG IN ('ALTER INDEX')
            EXECUTE FUNCTION terminate_backend()""")
    with pytest.raises(psycopg.OperationalError):
        server.connect().run("CALL snowflake_adopt_concurrently('adopted', 'id')")
    wait_until(lambda: db.fetch_value("SELECT phase FROM pgsnowflake.snowflake_adoptions") == "abandoned")
    server.connect(user="monitor").expect_error("42501", "TABLE pgsnowflake.snowflake_keys")

    with run_exporter(server) as scrape_metrics:
        metrics = scrape_metrics()
        assert get_metric(metrics, "partitions_left_seconds", "days_5") == pytest.approx(5.5 * DAY, abs=0.51 * DAY)
        assert get_metric(metrics, "partitions_left_seconds", "unbounded") == math.inf
        table_alerts = "KeyNearLimit above_limit", "SequenceUnreadable unreadable", "PartitionsEnding days_5"
        check_alerts(metrics, "AdoptionAbandoned", *table_alerts)

        db.run("REVOKE EXECUTE ON FUNCTION snowflake_list_columns FROM PUBLIC")
        check_alerts(scrape_metrics(), "AdoptionAbandoned", "MetricsMissing")
        server.stop()
        check_alerts(scrape_metrics(), "MetricsMissing")
    check_alerts({("up", ""): 0}, "MetricsMissing")


@pytest.fixture
def duck():
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute((EXAMPLES / "duckdb" / "snowflake.sql").read_text())
        yield connection


@pytest.mark.parametrize(("layout", "max_datacenter", "max_id"), [("default", 31, 2**63 - 1), ("js53", 0, 2**53 - 1)])
def test_duckdb_decodes_ids_as_the_extension_does(db, duck, tmp_path, layout, max_datacenter, max_id):
    db.run(f"""
        CREATE TABLE ids AS
        SELECT snowflake_next(n % {max_datacenter + 1}, n / 7 % 32, '{layout}') AS id FROM generate_series(1, 500) AS n
        UNION ALL SELECT unnest(snowflake_batch(5000, '{layout}'))
        UNION ALL SELECT {max_id} - (random() * 0.99 * {max_id})::bigint FROM generate_series(1, 1000)
        UNION ALL SELECT {max_id}""")
    expected_rows = db.fetch_rows(f"""
        SELECT id, (extract(epoch FROM created_at) * 1000000)::bigint, datacenter, machine, sequence
        FROM ids, snowflake_decode(id, '{layout}') ORDER BY id""")
    csv_file = tmp_path / "ids.csv"
    csv_file.write_text("id\n" + "".join(f"{id}\n" for id, *_ in expected_rows))
    rows = duck.sql(f"""
        SELECT id, epoch_us(snowflake_time(id, '{layout}')), fields.datacenter, fields.machine, fields.sequence
        FROM (SELECT id, snowflake_decode(id, '{layout}') AS fields FROM '{csv_file}') ORDER BY id""").fetchall()
    assert len(rows) == 6501 and rows == expected_rows


@pytest.mark.parametrize("layout", ["default", "js53"])
def test_duckdb_returns_null_for_exactly_the_legacy_keys_of_the_extension(db, duck, layout):
    db.run("CREATE TABLE users (id serial PRIMARY KEY); INSERT INTO users DEFAULT VALUES")
    db.run(f"SELECT snowflake_adopt('users', 'id', '{layout}')")
    error = db.expect_error("22023", f"SELECT FROM users WHERE snowflake_time(id, '{layout}') < '2026-01-01'")
    max_legacy_key = int(re.search(r"id > (\d+) AND", error.message_hint)[1])
    keys = f"[NULL, -1, 0, 1, 2147483647, {max_legacy_key}, {max_legacy_key + 1}]"
    rows = duck.sql(f"""
        SELECT snowflake_time(id, '{layout}') IS NULL, snowflake_decode(id, '{layout}').machine IS NULL
        FROM unnest({keys}) AS keys (id)""").fetchall()
    assert rows == [(True, True)] * 6 + [(False, False)]


def test_duckdb_returns_no_time_for_a_wrong_layout_or_a_rounded_id(db, duck):
    default_id, js53_id = db.fetch_row("SELECT snowflake_next(), snowflake_next('js53')")
    query = f"SELECT snowflake_time({js53_id}) IS NULL, typeof(snowflake_time({default_id}))"
    assert duck.sql(query).fetchall() == [(True, "TIMESTAMP WITH TIME ZONE")]
    for arguments, message in [
        (f"{default_id}, 'js53'", "too large for the layout"),
        (f"{2**53}, 'js53'", "too large for the layout"),
        (f"{default_id}, 'discord'", "layout must be"),
        (f"{default_id}::DOUBLE", "does not support the supplied arguments"),
    ]:
        with pytest.raises(duckdb.Error, match=message):
            duck.sql(f"SELECT snowflake_time({arguments})::VARCHAR").fetchall()
