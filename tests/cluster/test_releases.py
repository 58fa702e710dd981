"""The SQL objects of a released version do not change. test_update.py covers updates of user data."""

import json
import os

import pytest

from harness.cluster import find_release_directory
from harness.manual import ROOT
from harness.releases import CARGO_MANIFEST, CURRENT_VERSION, EARLIER_RELEASES, LIST_OBJECTS, LISTINGS_DIRECTORY


def test_sql_objects_match_the_listing_for_this_version(server):
    objects, listing = server.psql(LIST_OBJECTS), LISTINGS_DIRECTORY / f"{CURRENT_VERSION}.txt"
    if os.environ.get("ACCEPT"):
        listing.write_text(objects)
    assert objects == listing.read_text(), "a released version needs an upgrade script: see docs/architecture.md"


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_earlier_release_installs_the_objects_in_its_listing(server, db, release):
    db.run(f"DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake VERSION '{release}'")
    assert server.psql(LIST_OBJECTS, db.info.dbname) == (LISTINGS_DIRECTORY / f"{release}.txt").read_text()


@pytest.mark.parametrize("release", EARLIER_RELEASES)
def test_shipped_install_script_equals_the_one_built_from_its_commit(release):
    name = f"pg_snowflake--{release}.sql"
    assert (ROOT / "sql" / "releases" / name).read_bytes() == (find_release_directory(release) / name).read_bytes()


def test_metadata_files_have_the_current_version():
    meta = json.loads((ROOT / "META.json").read_text())
    assert meta["version"] == meta["provides"]["pg_snowflake"]["version"] == CURRENT_VERSION
    assert f"## {CURRENT_VERSION}\n" in (ROOT / "CHANGELOG.md").read_text()
    assert {file.stem for file in LISTINGS_DIRECTORY.glob("*.txt")} == {CURRENT_VERSION, *EARLIER_RELEASES}


def test_metadata_allows_the_postgresql_versions_that_cargo_builds_for():
    versions = [int(name[2:]) for name in CARGO_MANIFEST["features"] if name[2:].isdigit()]
    requirements = json.loads((ROOT / "META.json").read_text())["prereqs"]["runtime"]["requires"]
    assert requirements["PostgreSQL"] == f">= {min(versions)}.0.0, < {max(versions) + 1}.0.0"
