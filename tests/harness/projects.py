"""Temporary copies of the projects in examples/."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import Cluster, is_increasing
from harness.manual import ROOT

EXAMPLES = ROOT / "examples"
NODE_MODULES = EXAMPLES / "node" / "node_modules"
# The directory into which scripts/setup.sh installs tools, this virtual environment among them.
CACHE = Path(sys.prefix).parent


class Project:
    """A temporary copy of one example, since the tools write files, and a new database without the extension."""

    def __init__(self, server: Cluster, temp_directory: Path, example_directory: str) -> None:
        # Like a developer, alice needs CREATEDB for the test and shadow databases. She is not a superuser.
        server.psql("CREATE ROLE alice LOGIN CREATEDB; CREATE DATABASE shop OWNER alice")
        self.server, self.db, self.directory = server, server.connect("shop", "alice"), temp_directory / "project"
        ignore = shutil.ignore_patterns("node_modules", "generated")
        shutil.copytree(EXAMPLES / example_directory, self.directory, ignore=ignore)
        (temp_directory / "node_modules").symlink_to(NODE_MODULES)
        self.env = server.env | {
            "PATH": f"{NODE_MODULES / '.bin'}:{server.env['PATH']}",
            "PGUSER": "alice",
            "PGDATABASE": "shop",
            "HOME": str(temp_directory),
            "LC_ALL": "C.UTF-8",
            # Disables Prisma's telemetry and update check.
            "DO_NOT_TRACK": "1",
            "NO_UPDATE_NOTIFIER": "1",
        }
        (temp_directory / "package.json").write_text('{"type": "module"}')

    def run_command(self, *command: str | Path, stdin: str = "") -> str:
        result = subprocess.run(
            command, cwd=self.directory, env=self.env, input=stdin, text=True, capture_output=True, timeout=120
        )
        assert result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def edit_file(self, file: str, old_text: str, new_text: str) -> None:
        text = (self.directory / file).read_text()
        assert old_text in text
        (self.directory / file).write_text(text.replace(old_text, new_text))

    def dump_schema(self) -> str:
        dump = self.server.run_program("pg_dump", "--schema-only", "--username=alice", "shop")
        # pg_dump generates a random key for \restrict on each run.
        return re.sub(r"(?m)^\\.*", "", dump)

    def fetch_json(self, *command: str | Path) -> Any:
        """Runs `command` and returns the JSON that it prints, after a round trip through JavaScript's JSON.parse."""
        script = "JSON.stringify(JSON.parse(fs.readFileSync(0)))"
        return json.loads(self.run_command("node", "--print", script, stdin=self.run_command(*command)))

    def check_orders(self, *command: str | Path, table: str = "orders", has_notes: bool = False) -> None:
        """Runs `command`, which fills the empty `table`, and asserts that each printed order has the ID of its row."""
        start_time = self.db.fetch_value("SELECT clock_timestamp() - interval '1 second'")
        orders = self.fetch_json(*command)
        rows = self.db.fetch_rows(f"SELECT id, item FROM {table} ORDER BY item")
        assert len(rows) == 1000 and is_increasing([id for id, _ in rows])
        query = f"SELECT bool_and(snowflake_time(id) >= %s AND id > 2 ^ 53) FROM {table}"
        assert self.db.fetch_value(query, start_time)
        assert [(order["id"], order["item"]) for order in orders] == [(str(id), item) for id, item in rows]
        if has_notes:
            assert self.count_exact_notes(orders) == 1000

    def count_exact_notes(self, orders: list[dict[str, Any]]) -> int:
        """Returns the number of `orders` that contain exactly their own note, with `id` and `order_id` not rounded."""
        notes = dict(self.db.fetch_rows("SELECT order_id::text, id::text FROM notes"))
        assert len(orders) == len(notes) == 1000 and all(len(order["notes"]) == 1 for order in orders)
        return sum(order["notes"] == [{"id": notes[order["id"]], "order_id": order["id"]}] for order in orders)

    def populate_extension_tables(self) -> Callable[[], bool]:
        """Stores a key, a counter and a snowflake_once entry. Returns a function that checks they are unchanged."""
        self.db.run("SELECT snowflake_create_key('public'), snowflake_incr('visits')")
        query = "SELECT snowflake_encrypt(1, 'public'), snowflake_once('a', 'b'), snowflake_incr('visits', by => 0)"
        expected_row = self.db.fetch_row(query)
        return lambda: self.db.fetch_row(query) == expected_row
