"""The source tree: its import graph, and the script that installs a build."""

import graphlib
import re
import shutil
import subprocess

import pytest

from harness.manual import ROOT

SOURCE = ROOT / "src"
LAYERS = ["model", "postgres", "runtime", "planner", "ddl", "api"]
MODULES = {
    tuple(part for part in file.relative_to(SOURCE).with_suffix("").parts if part != "mod"): file
    for layer in LAYERS
    for file in (SOURCE / layer).rglob("*.rs")
    if "tests" not in file.relative_to(SOURCE).with_suffix("").parts
}


def read_code(module):
    """A module's source, without comments, inline tests, or the paths that its macros expand to elsewhere."""
    return re.sub(r"//.*|\$crate", "", MODULES[module].read_text()).partition("\nmod tests {")[0]


def find_imports(module):
    prefixes = {"crate": (), "super": module[:-1], "self": module}
    for prefix, path, names in re.findall(r"\b(crate|super|self)::([\w:]*)(?:\{([^}]*)\})?", read_code(module)):
        for name in names.split(","):
            target = prefixes[prefix] + tuple((path + name.strip()).split("::"))
            yield max((known for known in MODULES if target[: len(known)] == known), key=len)


def test_imports_point_to_lower_layers_and_have_no_cycle():
    graph = {module: set(find_imports(module)) - {module} for module in MODULES}
    assert graph["ddl", "driver"] >= {("ddl", "locks"), ("model", "ddl_error")}
    edges = [(module, target) for module, targets in graph.items() for target in targets]
    assert [edge for edge in edges if LAYERS.index(edge[0][0]) < LAYERS.index(edge[1][0])] == []
    graphlib.TopologicalSorter(graph).prepare()


def test_only_the_postgres_layer_has_unsafe_code():
    pattern = r"\bunsafe\b|allow\(unsafe_code"
    assert {module[0] for module in MODULES if re.search(pattern, read_code(module))} == {"postgres"}


@pytest.mark.parametrize(("version", "expected"), [("15.4 (Debian)", "new"), ("16.1", "old"), ("150.1", "old")])
def test_install_script_checks_the_version_and_does_not_modify_a_loaded_library(tmp_path, version, expected):
    files = {
        "tarball/PG_VERSION": "15\n",
        "tarball/lib/pg_snowflake.so": "new",
        "tarball/share/extension/pg_snowflake.control": "new",
        "my server/pkglibdir/pg_snowflake.so": "old",
        "my server/sharedir/extension/pg_snowflake.control": "old",
        "pg_config": f'#!/bin/sh\n[ $1 = --version ] && echo "PostgreSQL {version}" || echo "my server/${{1#--}}"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "pg_config").chmod(0o755)
    script = shutil.copy(ROOT / "scripts" / "install-bundle.sh", tmp_path / "tarball" / "install.sh")

    with (tmp_path / "my server/pkglibdir/pg_snowflake.so").open() as loaded_library:
        result = subprocess.run(["env", "PG_CONFIG=./pg_config", script], cwd=tmp_path, capture_output=True, text=True)
        assert loaded_library.read() == "old"
    assert (result.returncode == 0, "is for PostgreSQL 15" in result.stderr) == (expected == "new", expected == "old")
    assert [file.read_text() for file in (tmp_path / "my server").rglob("pg_snowflake*")] == [expected] * 2
