"""Runs the files in tests/pg_regress. After an intended change, run with ACCEPT=1 and review the diff."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.cluster import BIN_DIRECTORY, run_pg_config
from harness.manual import ROOT

REGRESS_DIRECTORY = ROOT / "tests" / "pg_regress"
NAMES = sorted(file.stem for file in REGRESS_DIRECTORY.glob("sql/*.sql"))
EXTENSION_ONLY = {"backdate", "layout_text", "legacy_keys", "messages", "serial", "uuids"}


def run_pg_regress(server, db, output_directory, name):
    program = Path(run_pg_config("--pgxs")).parents[1] / "test" / "regress" / "pg_regress"
    options = [f"--bindir={BIN_DIRECTORY}", f"--inputdir={REGRESS_DIRECTORY}", f"--outputdir={output_directory}"]
    options += [f"--dbname={db.info.dbname}"]
    return subprocess.run([program, *options, "--use-existing", "--user=alice", name], env=server.env).returncode


@pytest.mark.parametrize("name", NAMES)
def test_pg_regress_output_matches_expected(server, db, tmp_path, name):
    exit_status = run_pg_regress(server, db, tmp_path, name)
    if os.environ.get("ACCEPT"):
        shutil.copy(tmp_path / "results" / f"{name}.out", REGRESS_DIRECTORY / "expected")
    assert exit_status == 0, (tmp_path / "regression.diffs").read_text()


@pytest.mark.parametrize("name", sorted(set(NAMES) - EXTENSION_ONLY))
def test_portable_script_has_the_same_output(hosted_server, portable_db, tmp_path, name):
    assert run_pg_regress(hosted_server, portable_db, tmp_path, name) == 0, (tmp_path / "regression.diffs").read_text()
