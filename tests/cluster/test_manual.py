"""The SQL in the README and the manual runs, and the reference is complete and matches the catalog."""

import re

import psycopg
import pytest

from harness.manual import PAGES, ROOT, read_sql_blocks

REFERENCE = ROOT / "docs" / "reference.md"
# Consecutive comments `-- returns: x` state the complete output of the preceding statement, one comment per row.
EXPECTED_OUTPUT = re.compile(r"(?: *-- returns: .*\n)+")
# The SQLSTATEs in sql/ that never reach a caller as an error.
INTERNAL_SQLSTATES = {
    "00000": "only findings of severity info have it",
    "01000": "only a warning has it",
    "0LP01": "only a warning has it",
    "SF000": "the portable script catches it, to release a lock",
}


@pytest.mark.parametrize("page", [page for page in PAGES if read_sql_blocks(page)], ids=lambda page: page.name)
def test_examples_run_and_print_the_documented_output(cluster_factory, page):
    test_sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("*.py"))
    assert [name for name, _ in read_sql_blocks(page) if name and f'example("{name}")' not in test_sources] == []

    script = "".join(sql for name, sql in read_sql_blocks(page) if not name)
    server = cluster_factory.create_server()
    if re.search("CREATE EXTENSION .*pg_snowflake", script):
        server.psql("DROP EXTENSION pg_snowflake")
    expected = [
        re.findall(r"-- returns: (.*)", comments.replace(" | ", "|")) for comments in EXPECTED_OUTPUT.findall(script)
    ]
    marker_count = len(re.findall(r"(?i)--\s*returns", page.read_text()))
    assert sum(map(len, expected)) == marker_count, f"{page.name} has a `-- returns:` comment that is not checked"

    # With \timing on, psql prints a "Time:" line after each statement, which delimits its output.
    output = server.psql("CREATE ROLE app;\n\\timing on\n" + EXPECTED_OUTPUT.sub(r" \\echo <expected>\n", script))
    actual = [re.split(r"(?m)^Time: .*\n", part)[-2].splitlines() for part in output.split("<expected>\n")[:-1]]
    assert actual == expected


def test_reference_documents_every_public_object(db):
    names = db.fetch_column("""
        SELECT proname FROM pg_proc WHERE proname LIKE 'snowflake%' AND obj_description(oid) !~ '^(internal|I/O|impl)'
        UNION SELECT relname FROM pg_class WHERE relname LIKE 'snowflake%' AND relkind <> 'i'
            AND obj_description(oid, 'pg_class') !~ '^internal'""")
    reference = REFERENCE.read_text()
    assert len(names) > 30 and [name for name in names if not re.search(rf"\b{name}\b", reference)] == []


def expand_overloads(parameters):
    """Returns the parameter list of each overload, where `[...]` in `parameters` encloses an optional group."""
    group = re.search(r" ?\[([^][]+)\]", parameters)
    if not group:
        return [parameters]
    before, after = parameters[: group.start()], parameters[group.end() :]
    return expand_overloads(before + after) + expand_overloads(before + group[1] + after)


def read_reference_signatures():
    """Returns `(call, result type)` for each overload in the reference's tables."""
    signatures = []
    for section in REFERENCE.read_text().split("\n## "):
        # `TABLE(...)` stands for the columns in the section's table of columns.
        column_rows = re.findall(r"(?m)^\| ((?:`\w+`,? )+)\| `([\w ]+)` \|", section)
        columns = [f"{name} {type_name}" for names, type_name in column_rows for name in re.findall(r"\w+", names)]
        function_rows = re.findall(r"(?m)^\| `([\w ]+)\((.*?)\)( OVER)?[^`]*` \|(?: `(.*?)`)? \|", section)
        for name, parameters, over, result in function_rows:
            result_type = result.replace("...", ", ".join(columns))
            signatures += [(f"{name}({overload}){over}", result_type) for overload in expand_overloads(parameters)]
    return signatures


def fetch_catalog_signatures(db):
    """Returns `(call, result type)` for each public function and procedure, in the reference's notation."""
    db.run("SET bytea_output = escape")
    functions = db.fetch_rows("""
        SELECT proname, prokind, pg_get_function_arguments(oid), coalesce(pg_get_function_result(oid), '')
        FROM pg_proc WHERE pronamespace = 'public'::regnamespace""")
    signatures = []
    for name, kind, *declarations in functions:
        arguments, result = (text.replace("timestamp with time zone", "timestamptz") for text in declarations)
        inputs, outputs = [], []
        for argument in arguments.split(", "):
            mode, parameter, default = re.findall(r"^(?:(IN|OUT|INOUT) )?(.*?)(?: DEFAULT (.*?)(?:::.*)?)?$", argument)[
                0
            ]
            if "OUT" in mode:
                outputs.append(parameter)
            else:
                inputs.append(f"{parameter} = {default}" if default else parameter)
        call = {"f": "{}({})", "p": "CALL {}({})", "w": "{}({}) OVER"}[kind].format(name, ", ".join(inputs))
        signatures.append((call, f"({', '.join(outputs)})" if outputs else result))
    return signatures


def test_reference_signatures_match_the_catalog(db):
    documented, declared = set(read_reference_signatures()), set(fetch_catalog_signatures(db))
    assert len(declared) > 70
    assert (documented - declared, declared - documented) == (set(), set())


def list_sql_files():
    return [file for file in sorted((ROOT / "sql").rglob("*.sql")) if file.parent.name != "releases"]


def extract_sqlstates(sql):
    """Returns the SQLSTATEs that `sql` raises, including `None` if a RAISE specifies no condition."""
    # Removes comments, and the contents of every string literal that is longer than one word.
    code = re.sub(r"--.*|'(?:[^']|'')*'", lambda match: match[0] if re.fullmatch(r"'\w+'", match[0]) else " '' ", sql)
    assert code.count("RAISE") == sql.count("RAISE"), "a RAISE is inside a string or a comment"
    # A finding stores its SQLSTATE as a string, which raise_errors raises.
    codes = set(re.findall(r"'(\d[0-9A-Z]{4})'", code))
    for level, rest in re.findall(r"(?i)\bRAISE\b\s*(DEBUG|LOG|INFO|NOTICE|WARNING|EXCEPTION)?\b([^;]*);", code):
        # A RAISE without arguments re-raises the caught error.
        if level.upper() not in ("", "EXCEPTION") or not (level or rest) or "ERRCODE = errors[1].code" in rest:
            continue
        condition = re.search(
            r"(?i)(?:\bERRCODE\s*:?=|^\s*SQLSTATE)\s*'(\w+)'|^\s*(?!USING\b)(\w+)\s*(?:USING\b|$)", rest
        )
        name = condition and (condition[1] or condition[2])
        # psycopg.errors.lookup() returns 39004 for null_value_not_allowed, where PL/pgSQL raises 22004.
        codes.add(getattr(psycopg.errors, name.title().replace("_", "")).sqlstate if name and len(name) > 5 else name)
    return codes


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("RAISE division_by_zero; RAISE EXCEPTION unique_violation USING HINT = 'a; b';", {"22012", "23505"}),
        ("RAISE 'it''s %', x\n USING ERRCODE = 'undefined_table'; RAISE SQLSTATE 'AB123';", {"42P01", "AB123"}),
        ("RAISE; RAISE WARNING 'no'; -- it's no error", set()),
        ("RAISE EXCEPTION 'no %', x;", {None}),
        ("raise 'no';", {None}),
        ("RAISE EXCEPTION USING MESSAGE = 'no';", {None}),
        ("RAISE USING ERRCODE = unknown;", {None}),
    ],
)
def test_extract_sqlstates_parses_each_form_of_raise(sql, expected):
    assert extract_sqlstates(sql) == expected


def test_every_raise_in_sql_specifies_a_sqlstate():
    assert [file.relative_to(ROOT) for file in list_sql_files() if None in extract_sqlstates(file.read_text())] == []


def test_reference_lists_every_sqlstate():
    raised = {code: file.name for file in list_sql_files() for code in extract_sqlstates(file.read_text()) if code}
    assert raised.keys() > INTERNAL_SQLSTATES.keys()
    for name in ("error.rs", "lease_error.rs"):
        codes = re.findall(r'b"(\w{5})"', (ROOT / "src" / "model" / name).read_text())
        assert codes, name
        raised |= dict.fromkeys(codes, name)
    table = REFERENCE.read_text().partition("\n## Errors\n")[2].partition("\n## ")[0]
    listed = {code for cell in re.findall(r"(?m)^\| (.*?) \|", table) for code in cell.split(", ")}
    assert {code: name for code, name in raised.items() if code not in listed | INTERNAL_SQLSTATES.keys()} == {}


def extract_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    prose = re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())
    names = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", prose)]
    return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    def is_valid_link(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in extract_anchors(target))

    assert [link for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()) if not is_valid_link(link)] == []
