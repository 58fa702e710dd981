"""The portable script beside the extension: equal declarations, equal results, and dumps that move between them."""

import json
import os
import random
import re
import subprocess
import textwrap

from harness import is_increasing
from harness.cluster import BIN_DIRECTORY
from harness.manual import ROOT
from harness.portable import build_script, create_portable_database

LIST_DECLARATIONS = """SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid), provolatile,
    has_function_privilege('public', oid, 'EXECUTE') FROM pg_proc WHERE pronamespace = 'public'::regnamespace"""
CREATE_EVALUATE = """CREATE FUNCTION pg_temp.evaluate(expression text, OUT result text) LANGUAGE plpgsql AS $$
    BEGIN EXECUTE format('SELECT (%s)::text', expression) INTO result;
    EXCEPTION WHEN OTHERS THEN result := 'error ' || SQLSTATE; END $$"""
EPOCHS = [0, 1, -(10**12), 1735689600, 1735689600000, "1735689600000", 10**15, -(10**14), 1.5, None, "2025-01-01"]
EPOCHS += ["2026-06-01T00:00:00Z", "1960-02-29 23:59+05:30", "2025-02-29T00:00:00Z", "2025-01-01T00:00:00.0001Z"]
INVALID_LAYOUTS = ["", "twiter", "{", '{"tick": 1}', '{"tick_ms": 1, "tick_ms": 1}', '{"tick_ms": 1e1}', "x" * 1001]
INVALID_LAYOUTS += ['{"tick_ms": "1"}', '{"tick_ms": 0}', '{"sequence_first": 1}', '{"machine_bits": 32}']


def generate_layout(generator):
    """Returns the JSON of a layout, which can be invalid."""
    bits = [generator.choice([0, 1, 5, 8, 12, 20]) for _ in range(3)]
    time_bits = generator.choice([generator.randint(30, 45), 63 - sum(bits), 64 - sum(bits), 65 - sum(bits)])
    return f"""{{"time_bits": {time_bits}, "tick_ms": {generator.choice([1, 1, 7, 1000])}, "datacenter_bits": {bits[0]},
        "machine_bits": {bits[1]}, "sequence_bits": {bits[2]}, "sequence_first": {generator.choice(["true", "false"])},
        "epoch": {generator.choice([0, 1288834974657, 1780272000000, -(10**12)])}}}"""


def generate_layout_calls(generator, layout):
    """Yields calls with the last argument `layout`, which is empty or starts with a comma."""
    # This is after the period of legacy keys in every layout.
    first_time = "'2026-07-01'::timestamptz"
    times = [f"{first_time} + interval '{generator.randrange(10**digits)} us'" for digits in (4, 12, 15, 17)]
    times += [f"snowflake_layout_end({layout[2:] or "'default'"}) - interval '{us} us'" for us in (0, 1)]
    for time in [*times, "'-infinity'", "'infinity'", "'1900-01-01'", "NULL"]:
        fields = ", ".join(str(generator.choice([0, 0, 0, 1, generator.randrange(33)])) for _ in range(3))
        ids = [f"snowflake_make({time}, {fields}{layout})", f"snowflake_max({time}{layout})"]
        yield from [*ids, f"snowflake_min({time}{layout})"]
        if time in times:
            key = generator.choice(ids)
            yield f"snowflake_decode({key}{layout})"
            yield f"snowflake_{generator.choice(['time', 'datacenter', 'machine', 'sequence'])}({key}{layout})"
            bounds = [f"snowflake_time({key}{layout}) + interval '{generator.randint(-1, 1)} us'" for _ in range(2)]
            yield f"snowflake_between({key}, {bounds[0]}, {generator.choice([bounds[1], 'NULL', times[2]])}{layout})"
    yield f"snowflake_decode(-1{layout})"


def generate_encoding_calls(generator):
    for key in [-1, 0, 2**63 - 1, "NULL", *(generator.getrandbits(generator.randint(1, 63)) for _ in range(40))]:
        name = generator.choice(["'ord'", "'Line_item2'"])
        yield from (f"snowflake_{function}({key}, {name})" for function in ("encrypt", "decrypt"))
        for encode, decode in [
            (f"snowflake_to_base62({key})", "snowflake_from_base62({})"),
            (f"snowflake_to_base32({key})", "snowflake_from_base32({})"),
            (f"snowflake_encode_public_id({key}, {name})", f"snowflake_decode_public_id({{}}, {name})"),
            (f"snowflake_encode_public_id({key}, {name})", f"snowflake_decode_public_id({{}}, {name}, true)"),
        ]:
            edit = (
                f"'{generator.choice('09azZoIlu-_ é')}' FROM {generator.randint(1, 20)} FOR {generator.randint(0, 2)}"
            )
            yield encode
            yield from map(decode.format, [encode, f"upper({encode})", f"overlay({encode} PLACING {edit})"])


def test_declarations_and_results_equal_those_of_the_extension(db, portable_db):
    declarations = portable_db.fetch_rows(LIST_DECLARATIONS)
    assert set(declarations) - set(db.fetch_rows(LIST_DECLARATIONS)) == set()
    names = {declaration[0] for declaration in declarations}
    assert len([row for row in db.fetch_rows(LIST_DECLARATIONS) if row[0] in names]) == len(declarations)

    generator = random.Random(1)
    layouts = db.fetch_column("SELECT upper(name) FROM pgsnowflake.snowflake_presets")
    layouts += [generate_layout(generator) for _ in range(20)]
    calls = list(generate_encoding_calls(generator))
    for layout in ["", *(f", '{layout}'" for layout in layouts)]:
        calls += generate_layout_calls(generator, layout)
    epochs = [f'{{"epoch": {json.dumps(epoch)}}}' for epoch in EPOCHS]
    calls += [f"snowflake_layout_end('{layout}')" for layout in INVALID_LAYOUTS + epochs]
    compared_names = set(re.findall(r"snowflake_\w+", " ".join(calls)))
    assert compared_names == {name for name, _, _, volatility, _ in declarations if volatility != "v"}

    results = []
    for session in (db, portable_db):
        session.run(CREATE_EVALUATE)
        session.run(
            "SELECT snowflake_create_key(name, decode(md5(name), 'hex')) FROM unnest('{ord,Line_item2}'::text[]) name"
        )
        results.append(session.fetch_column("SELECT pg_temp.evaluate(call) FROM unnest(%s::text[]) AS call", calls))
    assert [row for row in zip(calls, *results, strict=True) if row[1] != row[2]] == []
    assert sum(not str(result).startswith("error") for result in results[0]) > len(calls) / 2


def test_legacy_keys_end_where_they_do_in_the_extension(db, portable_db):
    for layout in ["default", "js53", "sonyflake", '{"epoch": "2026-06-01T00:00:00Z"}']:
        db.run(f"CREATE TABLE t (id bigint DEFAULT snowflake_next('{layout}')); INSERT INTO t VALUES (1)")
        hint = db.expect_error("22023", f"SELECT FROM t WHERE snowflake_machine(id, '{layout}') = 1").message_hint
        db.run("DROP TABLE t")
        max_key = int(re.findall(r"id > (\d+)", hint)[0])
        query = "SELECT snowflake_time(id, %s) IS NULL FROM unnest(%s::bigint[]) AS id"
        assert portable_db.fetch_column(query, layout, [max_key, max_key + 1]) == [True, False]


SCHEMA = """
CREATE SEQUENCE numbers;
CREATE TABLE orders (
    id snowflake_serial PRIMARY KEY, small bigint UNIQUE DEFAULT snowflake_next('js53'),
    coarse bigint DEFAULT snowflake_next(1, 2, '{"tick_ms": 1000}'), number bigint DEFAULT snowflake_ticket('numbers'),
    created_at timestamptz GENERATED ALWAYS AS (snowflake_time(small, 'js53')) STORED);
CREATE INDEX ON orders (snowflake_machine(small, 'js53'));
CREATE VIEW recent AS SELECT *, snowflake_encode_public_id(id, 'ord') FROM orders
    WHERE snowflake_between(id, '2026-01-01', 'infinity');
CREATE FUNCTION snowflake_custom() RETURNS int RETURN 1;
SELECT snowflake_create_key('ord'), snowflake_incr('invoice', by => 7), snowflake_once('s', 'k', 'js53');
GRANT EXECUTE ON FUNCTION snowflake_encode_public_id TO bob;
GRANT SELECT ON recent, pgsnowflake.snowflake_counters TO bob;
"""
INSERT_ROW = "INSERT INTO orders DEFAULT VALUES RETURNING id, small, coarse, number"
# What the extension's DDL operations leave in a database.
EXTENSION_SCHEMA = """
CREATE TABLE users (id serial PRIMARY KEY);
INSERT INTO users VALUES (DEFAULT), (DEFAULT);
SELECT snowflake_adopt('users', 'id');
ALTER TABLE users ADD created_at timestamptz GENERATED ALWAYS AS (snowflake_time(id)) STORED;
CREATE INDEX ON users (snowflake_time(id));
CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next('js53'), author name DEFAULT current_user,
    user_id bigint DEFAULT 1 REFERENCES users) PARTITION BY RANGE (id);
ALTER TABLE events ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_rows ON events USING (author = current_user);
SELECT snowflake_partition('events', now() - interval '1 day', now() + interval '1 day', '1 day');
INSERT INTO events DEFAULT VALUES;
GRANT SELECT, INSERT ON users, events TO bob;
GRANT INSERT (name, secret) ON pgsnowflake.snowflake_keys TO bob;
"""


def move_database(source, target, directory):
    """Runs the manual's commands as alice, in the `directory` of a build, and returns their standard error."""
    (commands,) = re.findall(r"(?s)```sh name=portable-move\n(.*?)```", (ROOT / "docs" / "portable.md").read_text())
    env = {"PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"}
    for name, session in [("SOURCE", source), ("TARGET", target)]:
        env[name] = f"host={session.info.host} dbname={session.info.dbname} user=alice"
    command = ["bash", "-o", "pipefail", "-c", textwrap.dedent(commands)]
    result = subprocess.run(command, cwd=directory, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_database_moves_to_the_script_to_another_copy_of_it_and_back(server, db, hosted_server, portable_db, tmp_path):
    def fetch_state(cluster, owner):
        bob = cluster.connect(owner.info.dbname, "bob")
        return [
            *(
                bob.fetch_rows(f"TABLE {name} ORDER BY 1")
                for name in ("recent", "events", "pgsnowflake.snowflake_counters")
            ),
            owner.fetch_rows(
                "SELECT users.id, events.id FROM users LEFT JOIN events ON user_id = users.id ORDER BY 1, 2"
            ),
            owner.fetch_rows(
                "SELECT *, snowflake_once('s', 'k', 'js53'), snowflake_custom() FROM snowflake_list_keys()"
            ),
        ]

    def run_application(cluster, owner):
        """Returns a new value of each generated column."""
        bob = cluster.connect(owner.info.dbname, "bob")
        bob.run("SELECT snowflake_create_key(gen_random_uuid()::text)")
        ids = [bob.fetch_value(f"INSERT INTO {table} DEFAULT VALUES RETURNING id") for table in ("users", "events")]
        assert bob.fetch_column("SELECT DISTINCT author FROM events") == ["bob"]
        partition = bob.fetch_value("SELECT tableoid::regclass::text FROM events LIMIT 1")
        owner.run(f"GRANT SELECT ON {partition} TO bob")
        assert "row security forbids" in bob.expect_error("42501", f"TABLE {partition}").message_primary
        return *ids, *owner.fetch_row(INSERT_ROW)

    script = build_script(tmp_path)
    db.run(SCHEMA + EXTENSION_SCHEMA)
    server.psql("GRANT ALL ON ALL ROUTINES IN SCHEMA public TO bob", db.info.dbname)
    # Each target's clock is behind the source's IDs, so only the high-water mark can keep them in order.
    moves = [
        (hosted_server, portable_db, -3600),
        (hosted_server, create_portable_database(hosted_server, "second_script", script, "alice"), -3600),
        (server, server.create_database("moved_back", "alice"), 0),
    ]
    source_server, source = server, db
    for target_server, target, clock_offset in moves:
        old_ids = run_application(source_server, source)
        hosted_server.set_clock(clock_offset)
        warnings = move_database(source, target, tmp_path)
        # The extension's functions belong to a superuser, and every role can call them already.
        assert re.sub(r".*no privileges were granted.*\n", "", warnings) == ""
        assert fetch_state(target_server, target) == fetch_state(source_server, source)
        assert all(map(is_increasing, zip(old_ids, run_application(target_server, target), strict=True)))
        source_server, source = target_server, target

    assert source.fetch_rows("TABLE pg_largeobject_metadata") == []
    # The extension finds the layout in a default that the script's database has dumped.
    source.expect_error("22023", "SELECT snowflake_time(small) FROM orders")
    assert source.fetch_column("SELECT snowflake_partition('events', now(), now() + interval '3 days', '1 day')")


def test_database_moves_with_its_functions_in_another_schema(server, db, hosted_server, tmp_path):
    db.run("DROP EXTENSION pg_snowflake; CREATE SCHEMA ids; CREATE EXTENSION pg_snowflake SCHEMA ids")
    db.run(f"SET search_path = public, ids; {SCHEMA}; {INSERT_ROW}")
    script = "CREATE SCHEMA ids;" + build_script(tmp_path, "ids")
    target = create_portable_database(hosted_server, "schema_ids", script, "alice")
    move_database(db, target, tmp_path)
    assert target.fetch_rows("TABLE recent") == db.fetch_rows("TABLE recent")


def test_plain_dump_restores_the_script_too(hosted_server, portable_db):
    portable_db.run(SCHEMA)
    old_row = portable_db.fetch_row(INSERT_ROW)
    hosted_server.set_clock(-3600)
    hosted_server.psql("CREATE DATABASE copy OWNER alice")
    hosted_server.psql(hosted_server.run_program("pg_dump", "-U", "alice", portable_db.info.dbname), "copy", "alice")
    copy = hosted_server.connect("copy", "alice")
    assert copy.fetch_rows("TABLE recent") == portable_db.fetch_rows("TABLE recent")
    assert all(map(is_increasing, zip(old_row, copy.fetch_row(INSERT_ROW), strict=True)))
