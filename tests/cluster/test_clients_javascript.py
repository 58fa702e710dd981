"""The recipes in docs/javascript.md, each run with its tools against a real server."""

import json
import re
import subprocess

import pytest

from harness import is_increasing
from harness.manual import read_example

CREATE_EXTENSION = "CREATE EXTENSION IF NOT EXISTS pg_snowflake;"

# drizzle-kit uses node-postgres whenever it can import it. This module makes that import fail.
HIDE_NODE_POSTGRES = """
    import { registerHooks } from "node:module";
    registerHooks({ resolve: (name, context, next) => next(name === "pg" ? "./not-installed.js" : name, context) });"""


@pytest.fixture
def create_node_project(create_project):
    def create(tool_directory):
        """Copies all of examples/node, since the tools share modules, and runs commands in `tool_directory`."""
        project = create_project("node")
        project.directory /= tool_directory
        return project

    return create


def run_tool(project, command, expected_status=0):
    """Returns both output streams of `command`, since Prisma and drizzle-kit report on either."""
    result = subprocess.run(
        command.split(), cwd=project.directory, env=project.env, input="", text=True, capture_output=True, timeout=60
    )
    output = result.stdout + result.stderr
    assert result.returncode == expected_status, f"{command} exited with {result.returncode}:\n{output}"
    return output


def run_prisma(project, arguments, expected_status=0):
    return run_tool(project, f"prisma {arguments} --format human", expected_status)


def check_output(project, *arguments):
    """Runs orders.ts on empty tables, and asserts that it prints the IDs of the rows that it inserted."""
    db = project.db
    start_time = db.fetch_value("SELECT clock_timestamp() - interval '1 second'")
    output = project.fetch_json("node", "orders.ts", *arguments)
    query = """
        SELECT orders.id, item, notes.id FROM orders JOIN notes ON order_id = orders.id
        WHERE orders.id > 2 ^ 53 AND least(snowflake_time(orders.id), snowflake_time(notes.id, 'js53')) >= %s
        ORDER BY item"""
    rows = db.fetch_rows(query, start_time)
    assert len(rows) == 1000 and is_increasing([order_id for order_id, _, _ in rows])
    assert output["orders"] == [
        {"id": str(order_id), "item": item, "notes": [{"id": note_id, "order_id": str(order_id)}]}
        for order_id, item, note_id in rows
    ]
    assert output["documents"] == [{"document": {"id": str(order_id), "item": item}} for order_id, item, _ in rows]
    event_id, partition = db.fetch_row("SELECT id::text, tableoid::regclass::text FROM events")
    assert output["event"] == {"id": event_id, "body": "created"} and partition.startswith("partitions.")


def maintain_partitions(project):
    """Adds and detaches partitions, and stores extension data. Returns a function that checks nothing has changed."""
    db = project.db
    db.run("SELECT snowflake_partition('events', '2024-01-01', '2024-03-01', '1 month', schema_name => 'partitions')")
    detached_tables = db.fetch_column("SELECT snowflake_expire('events', '2024-02-15', keep_table => true)::text")
    assert detached_tables == ["partitions.events_p2024_01"]
    is_extension_data_unchanged = project.populate_extension_tables()

    def read_state():
        tables = db.fetch_column("SELECT oid FROM pg_class WHERE relnamespace = 'partitions'::regnamespace ORDER BY 1")
        return tables, db.fetch_rows("SELECT * FROM events"), db.fetch_rows("SELECT pg_partition_tree('events')")

    expected_state = read_state()
    return lambda: read_state() == expected_state and is_extension_data_unchanged()


def test_prisma_migrations_generate_exact_ids_and_detect_no_drift(create_node_project):
    prisma = create_node_project("prisma")
    run_prisma(prisma, "contract emit")
    run_prisma(prisma, "migration plan --name tables")
    (migration,) = prisma.directory.glob("migrations/app/*/migration.ts")
    create_table = r"(?s)this\.createTable\(\{\s+schema: 'public',\s+table: 'events',.*?\n      \}\)"
    source, replacement_count = re.subn(create_table, "createEvents", migration.read_text())
    assert replacement_count == 1
    migration.write_text(source.replace("\n", '\nimport { createEvents } from "../../../create-events.ts";\n', 1))
    prisma.run_command("node", migration)
    run_prisma(prisma, "db migrate")
    check_output(prisma)

    is_unchanged = maintain_partitions(prisma)
    run_prisma(prisma, "db verify --strict")
    assert "already matches" in run_prisma(prisma, "db update")
    assert is_unchanged()

    # A foreign key to the partitioned table does not affect migrations.
    add_prisma_reference(prisma)
    run_prisma(prisma, "contract emit")
    assert "DROP" not in run_prisma(prisma, "migration plan --name tags")
    run_prisma(prisma, "db migrate")
    run_prisma(prisma, "db verify")
    assert "cannot drop inherited constraint" in run_prisma(prisma, "db update", expected_status=2)
    prisma.edit_file("contract.prisma", '@@map("tags")', '@@map("tags")\n@@control(observed)')
    run_prisma(prisma, "contract emit")
    assert "(no operations)" in run_prisma(prisma, "db update")
    run_prisma(prisma, "db verify --strict")
    assert is_unchanged()


def add_prisma_reference(prisma):
    models = """tags Tag[]
        @@map("events")
        }
        model Tag {
        event_id BigInt @id
        event Event @relation(fields: [event_id], references: [id])
        @@map("tags")"""
    prisma.edit_file("contract.prisma", '@@map("events")', models)


def test_prisma_db_update_keeps_partitions_and_the_extension(create_node_project):
    prisma = create_node_project("prisma")
    prisma.db.run(CREATE_EXTENSION + read_example("javascript-events"))
    prisma.db.run("INSERT INTO events (body) VALUES ('existing')")
    is_unchanged = maintain_partitions(prisma)
    run_prisma(prisma, "contract emit")
    assert 'Create table "orders"' in run_prisma(prisma, "db update")
    run_prisma(prisma, "db verify --strict")
    assert is_unchanged()

    # Without each of three rules, Prisma plans a change.
    prisma.db.run("ALTER TABLE partitions.events_p2024_02 SET SCHEMA public")
    prisma.edit_file("contract.prisma", "extension pg_snowflake {}", "")
    prisma.edit_file("contract.prisma", "::snowflake_layout", "")
    run_prisma(prisma, "contract emit")
    plan = run_prisma(prisma, "db update --dry-run")
    assert 'Drop table "events_p2024_02"' in plan and "DROP EXTENSION" in plan and "SET DEFAULT" in plan


@pytest.mark.parametrize(("driver", "package"), [("node-postgres", "pg"), ("postgres-js", "postgres")])
def test_drizzle_generates_exact_ids_and_detects_no_drift(create_node_project, driver, package):
    drizzle = create_node_project("drizzle")
    if package == "postgres":
        (drizzle.directory / "hide-pg.js").write_text(HIDE_NODE_POSTGRES)
        drizzle.env["NODE_OPTIONS"] = "--import ./hide-pg.js"
    run_tool(drizzle, "drizzle-kit generate --custom --name events")
    migration = drizzle.directory / "migrations" / "0000_events.sql"
    migration.write_text(CREATE_EXTENSION + read_example("javascript-events"))
    run_tool(drizzle, "drizzle-kit generate")
    assert f"Using '{package}' driver" in run_tool(drizzle, "drizzle-kit migrate")
    check_output(drizzle, driver)

    is_unchanged = maintain_partitions(drizzle)
    assert "No schema changes" in run_tool(drizzle, "drizzle-kit generate")
    # drizzle-kit can fail with exit status 0, so check its output.
    assert "No changes detected" in run_tool(drizzle, "drizzle-kit push --force")
    assert is_unchanged()


def test_drizzle_push_keeps_partitions_and_excluded_tables(create_node_project):
    drizzle = create_node_project("drizzle")
    drizzle.db.run(CREATE_EXTENSION + read_example("javascript-events"))
    drizzle.db.run("INSERT INTO events (body) VALUES ('existing')")
    is_unchanged = maintain_partitions(drizzle)
    assert "Changes applied" in run_tool(drizzle, "drizzle-kit push --force")
    assert is_unchanged()

    drizzle.db.run("ALTER TABLE partitions.events_p2024_02 SET SCHEMA public")
    drizzle.db.run("CREATE TABLE tags (event_id bigint REFERENCES events)")
    drizzle.edit_file("drizzle.config.ts", '"!events",', '"!events", "!tags",')
    assert "No changes detected" in run_tool(drizzle, "drizzle-kit push --force")

    # Without the pattern and the cast, `push` changes both tables, and does not prompt.
    drizzle.db.run("DROP TABLE tags")
    drizzle.edit_file("drizzle.config.ts", ', "!events_p[0-9]*"', "")
    drizzle.edit_file("schema.ts", "::snowflake_layout", "")
    assert "SET DEFAULT" in run_tool(drizzle, "drizzle-kit push --verbose")
    assert drizzle.db.fetch_value("SELECT to_regclass('events_p2024_02')") is None


def test_kysely_generates_exact_ids_and_detects_no_drift(create_node_project):
    kysely = create_node_project("kysely")
    run_tool(kysely, "kysely migrate latest --no-outdated-check")
    check_output(kysely)

    is_unchanged = maintain_partitions(kysely)
    assert "up-to-date" in run_tool(kysely, "kysely-codegen --verify")
    assert is_unchanged()


@pytest.mark.parametrize("driver", ["node-postgres", "postgres-js"])
def test_json_parser_changes_only_unsafe_integers(create_node_project, driver):
    drizzle = create_node_project("drizzle")
    script = f"""
        import {{ sql }} from "drizzle-orm";
        import {{ db }} from "./{driver}.ts";
        const result = await db.execute(sql`
            SELECT value::json AS json, value::jsonb AS jsonb, ARRAY[value::json, NULL] AS json_array,
                ARRAY[[value::jsonb], [NULL::jsonb]] AS jsonb_array
            FROM (SELECT ${{process.argv[2]}}::text AS value) AS input`);
        console.log(JSON.stringify((result.rows ?? result)[0]));
        await db.$client.end();"""
    (drizzle.directory / "echo.ts").write_text(script)
    safe_values = [2**53 - 1, 1 - 2**53, 0.12345678901234568, 1.5e-300, None, True]
    safe_values += ['a "9007199254740993" \\', {"9007199254740993": None}]
    unsafe_integers = [2**53, 2**53 + 1, 2**63 - 1, -(2**63)]
    expected = [*safe_values, *map(str, unsafe_integers)]
    assert drizzle.fetch_json("node", "echo.ts", json.dumps(safe_values + unsafe_integers)) == {
        "json": expected,
        "jsonb": expected,
        "json_array": [expected, None],
        "jsonb_array": [[expected], [None]],
    }


def test_node_postgres_round_trips_ids_except_as_json_numbers(create_project):
    node = create_project("node")
    node.db.run("CREATE EXTENSION pg_snowflake")
    match_counts = json.loads(node.run_command("node", "orders.js"))
    assert match_counts.pop("number") < 500
    assert match_counts == {"text": 1000, "base62": 1000, "js53": 1000}
