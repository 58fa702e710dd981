"""Queries on snowflake_time(id), compared with the same queries on an indexed created_at column."""

import os
import re

from harness import Cluster
from measure import Results, create_trial, measure_medians, time_statement

ROW_COUNT = 5_000_000
# The schemas `ids` and `times` have the same tables. `other` has a column of times, and both are joined to it.
TABLES = f"""
CREATE SCHEMA {{schema}}; SET search_path = {{schema}}, public;
CREATE TABLE t ({{columns}}, PRIMARY KEY (id));
INSERT INTO t SELECT {{values}} FROM generate_series(1, {ROW_COUNT}) AS n, compute_time(n) AS at;
CREATE TABLE small AS SELECT * FROM t WHERE n % 100000 = 50000;
CREATE TABLE daily ({{columns}}) PARTITION BY RANGE ({{key}});
{{create_partitions}};
INSERT INTO daily SELECT * FROM t WHERE n % 5 = 0;
CREATE INDEX ON daily ({{key}});
CREATE FOREIGN TABLE remote ({{columns}}) SERVER loopback OPTIONS (table_name 't');
ALTER FOREIGN TABLE remote ALTER id DROP DEFAULT;
"""
SETUP = f"""
CREATE FUNCTION compute_time(n int) RETURNS timestamptz
    RETURN current_date + 1 - ({ROW_COUNT} - n + 1) * interval '1 s';
CREATE TABLE instants AS SELECT now() - generate_series(1, 50) * interval '1 day' AS at;
CREATE TABLE other AS SELECT compute_time(n) AS at, NULL::timestamptz AS at2
    FROM generate_series(1, {ROW_COUNT}, 5) AS n;
CREATE INDEX ON other (at); CREATE INDEX ON other (coalesce(at2, at));
CREATE TABLE no_index (LIKE other);
CREATE VIEW branches AS TABLE no_index UNION ALL TABLE other;
CREATE EXTENSION postgres_fdw;
CREATE SERVER loopback FOREIGN DATA WRAPPER postgres_fdw
    OPTIONS (host '{{host}}', port '{{port}}', extensions 'pg_snowflake');
CREATE USER MAPPING FOR PUBLIC SERVER loopback;
"""
SCHEMAS = {
    "ids": {
        "columns": "id bigint DEFAULT snowflake_next(), n int",
        "values": "snowflake_make(at, 0, 1, 0), n",
        "key": "id",
        "create_partitions": "SELECT snowflake_partition('daily', compute_time(1), current_date + 1, '1 day')",
    },
    "times": {
        "columns": "id bigint, n int, created_at timestamptz",
        "values": "n, n, at",
        "key": "created_at",
        "create_partitions": """CREATE INDEX ON t (created_at);
            DO $$ BEGIN FOR age IN 0..58 LOOP
                EXECUTE format('CREATE TABLE daily_%s PARTITION OF daily FOR VALUES FROM (%L) TO (%L)',
                    age, current_date - age, current_date - age + 1);
            END LOOP; END $$""",
    },
}
# `time(x)` is the time of a row of the table x.
BAND = "BETWEEN time(small) AND time(small) + '5 s'"
QUERIES = {
    "One day": "SELECT sum(n) FROM t WHERE time(t) >= current_date - 9 AND time(t) < current_date - 8",
    "One second": "SELECT n FROM t WHERE time(t) >= current_date - 9 AND time(t) < current_date - 9 + time '0:0:1'",
    "The last hour": "SELECT count(*) FROM t WHERE time(t) >= current_date + 1 - interval '1 hour'",
    "Older than 50 days": "SELECT count(*) FROM t WHERE time(t) < (SELECT now() - interval '50 days')",
    "`IN`, five times": f"SELECT n FROM t WHERE time(t) IN ({', '.join(f'current_date - {n}' for n in range(5))})",
    "`OR` of two hours, on 58 partitions": (
        "SELECT sum(n) FROM daily WHERE time(daily) BETWEEN current_date - 9 AND current_date - 9 + time '1:00'"
        " OR time(daily) BETWEEN current_date - 30 AND current_date - 30 + time '1:00'"
    ),
    "One day, by `::date`": "SELECT sum(n) FROM t WHERE time(t)::date = current_date - 9",
    "Today, by `date_trunc`": "SELECT sum(n) FROM t WHERE date_trunc('day', time(t)) = date_trunc('day', now())",
    "Today, by `AT TIME ZONE`": "SELECT sum(n) FROM t WHERE (time(t) AT TIME ZONE 'Asia/Tokyo')::date = current_date",
    "The newest ten": "SELECT n FROM t ORDER BY time(t) DESC LIMIT 10",
    "The newest ten, on 58 partitions": "SELECT n FROM daily ORDER BY time(daily) DESC LIMIT 10",
    "The newest ten, then by another column": "SELECT n FROM t ORDER BY time(t) DESC, n LIMIT 10",
    "The newest ten `DISTINCT` times": "SELECT DISTINCT time(t) FROM t ORDER BY 1 DESC LIMIT 10",
    "The newest ten, with `row_number()`": "SELECT n, row_number() OVER (ORDER BY time(t) DESC) FROM t LIMIT 10",
    "The newest 1,000 groups": "SELECT time(t), count(*) FROM t GROUP BY 1 ORDER BY 1 DESC LIMIT 1000",
    "A page, by `(time, id)`": (
        "SELECT n FROM t WHERE (time(t), id) < (current_date - 9, 0) ORDER BY time(t) DESC, id DESC LIMIT 50"
    ),
    "`min` and `max`": "SELECT min(time(t)), max(time(t)) FROM t",
    "A minute after each of 50 times": (
        "SELECT sum(n) FROM instants JOIN t ON time(t) >= at AND time(t) < at + interval '1 minute'"
    ),
    "A join of 50 rows on equal times": "SELECT sum(t.n) FROM small JOIN t ON time(t) = time(small)",
    "A join of a day's rows on equal times": (
        "SELECT sum(n) FROM other JOIN t ON time(t) = at WHERE at >= current_date - 9 AND at < current_date - 8"
    ),
    "A join on a band, with a condition on time": (
        "SELECT sum(b.n) FROM t AS a JOIN t AS b ON time(b) BETWEEN time(a) AND time(a) + '5 s'"
        " WHERE time(a) BETWEEN current_date - 9 AND current_date - 9 + time '1:00'"
    ),
    "Another table's column, `IN` 50 times": "SELECT count(*) FROM other WHERE at IN (SELECT time(small) FROM small)",
    "Another table's expression, in 50 bands": f"SELECT count(*) FROM small JOIN other ON coalesce(at2, at) {BAND}",
    "The same, where the first branch has no index": f"SELECT count(*) FROM small JOIN branches ON at {BAND}",
    "`DELETE` through `postgres_fdw`": (
        "BEGIN; DELETE FROM remote WHERE time(remote) < (SELECT compute_time(20000)); ROLLBACK"
    ),
    "A bound of 2,000 nested operators": "SELECT count(*) FROM t WHERE time(t) > current_date + 1" + " - 0" * 2000,
}


def build_query(name: str, schema: str) -> str:
    time = r"snowflake_time(\1.id)" if schema == "ids" else r"\1.created_at"
    return re.sub(r"\btime\((\w+)\)", time, QUERIES[name])


def measure_time_queries(server: Cluster, results: Results) -> None:
    db = server.connect(prepare_threshold=None)
    db.run(SETUP.format(host=db.info.host, port=db.info.port))
    for schema, parts in SCHEMAS.items():
        db.run(TABLES.format(schema=schema, **parts))
    db.run("VACUUM ANALYZE")
    table = results.tables["queries"] = [["Query", "On `snowflake_time(id)`, ms", "On `created_at`, ms", "Ratio"]]
    max_ratio = 0.0
    for name in QUERIES:
        trials = {}
        for schema in SCHEMAS:
            qualified = re.sub(r"(FROM|JOIN) (t|small|daily|remote)\b", rf"\1 {schema}.\2", build_query(name, schema))
            trials[schema] = create_trial(db, qualified)
        round_count = min(3001, int(2 / sum(trial() for trial in trials.values()))) | 3
        on_id, on_column = measure_medians(trials, round_count).values()
        table.append([name, f"{on_id * 1e3:,.4g}", f"{on_column * 1e3:,.4g}", f"{on_id / on_column:.2f}"])
        max_ratio = max(max_ratio, on_id / on_column)
    results.record_max_goal("The worst query on `snowflake_time(id)`, time over that on `created_at`", max_ratio, 1.2)

    # Only the first of these connections has installed the planner hooks.
    other = "EXPLAIN SELECT FROM times.t AS a JOIN times.t AS b USING (id) JOIN instants ON at = a.created_at"
    hooked, plain = server.connect(prepare_threshold=None), server.connect(prepare_threshold=None)
    hooked.run("SELECT max(snowflake_time(id)) FROM ids.t")
    hook_trials = {session: create_trial(session, other) for session in (hooked, plain)}
    with_hook, without = measure_medians(hook_trials, 5001).values()
    results.record_max_goal("Planning another query, time with the hook over that without", with_hook / without, 1.02)


GUARD_SETUP = """
CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next(), n int);
INSERT INTO t SELECT generate_series(1, {legacy_count}), 0;
INSERT INTO t SELECT snowflake_make(date_trunc('day', now()) + (n - 1000000) * interval '1 s', 0, 1, 0), n
FROM generate_series(1, 1000000) AS n;
"""


def measure_guards(server: Cluster, results: Results) -> None:
    """Compares with 0.2.0, which has no guards. Its library can serve the same server, since no query generates IDs."""
    sessions = []
    for index, (release, legacy_count) in enumerate([("0.2.0", 0), (None, 0), (None, 100_000)]):
        server.psql(f"CREATE DATABASE guards_{index}")
        version = f" VERSION '{release}'" if release else ""
        server.psql(f"CREATE EXTENSION pg_snowflake{version}", f"guards_{index}")
        server.psql(GUARD_SETUP.format(legacy_count=legacy_count) + "VACUUM ANALYZE", f"guards_{index}")
        options = f"-c dynamic_library_path={os.environ['RELEASES']}/{release}" if release else ""
        sessions.append(server.connect(f"guards_{index}", options=options))

    table = results.tables["guards"] = [["Query", "No guards, µs", "No legacy key", "With legacy keys"]]
    max_ratio = 0.0
    for name in ("The newest ten", "One second", "One day"):
        query = build_query(name, "ids")
        for session in sessions:
            session.run(f"DEALLOCATE ALL; PREPARE prepared AS {query}; EXECUTE prepared")
        for label, sql in [(name, query), (f"{name}, prepared", "EXECUTE prepared")]:
            round_count = min(20_001, int(3 / time_statement(sessions[0], sql)) | 1)
            trials = {session: create_trial(session, sql) for session in sessions}
            medians = list(measure_medians(trials, round_count).values())
            table.append([label, *(f"{median * 1e6:,.1f}" for median in medians)])
            max_ratio = max(max_ratio, medians[1] / medians[0])
    goal = "The worst query on a table with no legacy key, time over that with no guards"
    results.record_max_goal(goal, max_ratio, 1.1)
