"""The SQL examples in the README and the manual.

A block fenced as `sql` runs with the rest of its page on one server. A block fenced as `sql name=...` needs its own
setup, so a test reads it by name with `read_example`.
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_sql_blocks(page: Path) -> list[tuple[str, str]]:
    """Returns the name, which may be empty, and the SQL of each block in `page`."""
    return re.findall(r"^ *```sql(?: name=(\S+))?\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)


def read_example(name: str) -> str:
    (sql,) = (sql for page in PAGES for block_name, sql in read_sql_blocks(page) if block_name == name)
    return sql
