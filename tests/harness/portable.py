"""The portable script, and a server to run it on."""

import subprocess
from pathlib import Path

from .cluster import DEFAULT_SETTINGS, Cluster, ClusterFactory
from .manual import ROOT
from .session import Session


def build_script(output_directory: Path, schema: str = "public") -> str:
    """Writes the script and the files for a move to `output_directory`, and returns the script."""
    subprocess.run([ROOT / "scripts" / "portable.sh", schema, output_directory], check=True, capture_output=True)
    return (output_directory / "pg_snowflake-portable.sql").read_text()


def create_hosted_server(cluster_factory: ClusterFactory, settings: dict[str, object] | None = None) -> Cluster:
    """Starts a server under libfaketime, with neither the extension nor its settings."""
    server = cluster_factory.create_empty(clock=0)
    server.initdb()
    server.configure({name: value for name, value in DEFAULT_SETTINGS.items() if not name.startswith("pg_snowflake")})
    server.configure(settings or {})
    server.start()
    return server


def create_portable_database(server: Cluster, name: str, script: str, owner: str = "postgres") -> Session:
    """Creates a database, runs `script` in it as `owner`, sets its node to machine 1, and returns that connection."""
    with server.connect() as admin:
        admin.run(f"CREATE DATABASE {name} OWNER {owner}")
    session = server.connect(name, owner)
    session.run(script)
    session.run("SELECT pgsnowflake.set_node(0, 1)")
    return session
