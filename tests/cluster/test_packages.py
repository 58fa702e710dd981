"""The packages that `make package` builds."""

import re
import subprocess
from pathlib import Path

import pytest

from harness.cluster import DEFAULT_SETTINGS, VERSION
from harness.manual import ROOT
from harness.releases import CURRENT_VERSION

# For each package: its file, the command that unpacks it into the working directory, and its two directories.
PACKAGES = [
    ("*.tar.gz", "tar --extract --strip-components 1 --file $0", "share", "lib"),
    ("*.deb", "dpkg-deb --extract $0 .", f"usr/share/postgresql/{VERSION}", f"usr/lib/postgresql/{VERSION}/lib"),
    (
        "*.oci.tar",
        f"tar --extract --file $0 && umoci raw unpack --rootless --image .:{CURRENT_VERSION}-pg{VERSION} root",
        "root/share",
        "root/lib",
    ),
]


@pytest.mark.skipif(VERSION < 18, reason="extension_control_path was added in PostgreSQL 18")
def test_each_package_generates_an_id_from_its_own_files(cluster_factory, tmp_path):
    subprocess.run([ROOT / "scripts" / "package.sh", tmp_path], check=True)
    for pattern, command, share_directory, library_directory in PACKAGES:
        server = cluster_factory.create_empty()
        root = server.base_directory / "package"
        root.mkdir()
        (package,) = tmp_path.glob(pattern)
        subprocess.run(["sh", "-c", command, package], cwd=root, check=True)
        server.initdb()
        # Neither path has the server's own copy of the extension before the package's.
        server.configure(DEFAULT_SETTINGS | {"extension_control_path": root / share_directory})
        server.configure({"dynamic_library_path": f"{root / library_directory}:$libdir"})
        server.start()

        db = server.connect()
        db.run("CREATE EXTENSION pg_snowflake VERSION '0.2.0'; ALTER EXTENSION pg_snowflake UPDATE")
        db.run("DROP EXTENSION pg_snowflake; CREATE EXTENSION pg_snowflake")
        assert db.fetch_value("SELECT machine FROM snowflake_decode(snowflake_next(0, 7))") == 7
        mappings = Path(f"/proc/{db.info.backend_pid}/maps").read_text()
        assert set(re.findall(r"\S+/pg_snowflake\.so", mappings)) == {str(root / library_directory / "pg_snowflake.so")}
