"""Functions that set up a registry and the servers that lease from it, and a check for duplicate IDs."""

import contextlib
import os
import signal
from collections.abc import Iterator

import psycopg

from .cluster import Cluster, ClusterFactory
from .session import Ids, Session, are_distinct, is_increasing, wait_until

NEXT = "SELECT snowflake_next()"
LEASE_STATUS = "SELECT machine, lease_ends, lease_left, lease_problem FROM snowflake_health()"
LEASE_WORKER_PIDS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_snowflake lease keeper'"


def build_conninfo(*registries: Cluster) -> str:
    return f"host={','.join(str(registry.base_directory) for registry in registries)} dbname=postgres user=holder"


def create_registry(
    cluster_factory: ClusterFactory, node_count: int = 32, max_duration: str = "1 hour", clock: float | None = None
) -> Cluster:
    """Starts a registry whose pool `servers` has the first `node_count` machines of datacenter 1."""
    registry = cluster_factory.create_server(clock=clock)
    registry.psql(f"""CREATE ROLE holder LOGIN; GRANT EXECUTE ON PROCEDURE snowflake_lease TO holder;
                      SELECT snowflake_add_nodes('servers', 1, 0, {node_count - 1}, '{max_duration}')""")
    return registry


def build_lease_settings(*registries: Cluster, lease_time: str = "1h") -> dict[str, object]:
    """Returns the settings of a server that leases its node from `registries`."""
    return {
        "pg_snowflake.machine": -1,
        "pg_snowflake.registry": build_conninfo(*registries),
        "pg_snowflake.lease_time": lease_time,
    }


def reload_settings(server: Cluster, settings: dict[str, object]) -> None:
    """Applies `settings`, and waits until the postmaster has reloaded them and signalled its children."""
    server.configure(settings)
    with server.connect() as db:
        load_time = db.fetch_value("SELECT pg_conf_load_time()")
        db.run("SELECT pg_reload_conf()")
        wait_until(lambda: db.fetch_value("SELECT pg_conf_load_time()") != load_time)
    # The postmaster accepts this connection only after it has signalled the last child.
    server.connect().close()


@contextlib.contextmanager
def suspend_server(server: Cluster) -> Iterator[None]:
    """Suspends every process of `server` with SIGSTOP, as pausing its virtual machine would."""
    assert server.postmaster
    os.kill(server.postmaster.pid, signal.SIGSTOP)
    child_pids = server.list_child_pids()
    for child_pid in child_pids:
        os.kill(child_pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in [*child_pids, server.postmaster.pid]:
            os.kill(pid, signal.SIGCONT)


class UniquenessChecker:
    """Records IDs, and checks that those of each source are strictly increasing and that all are distinct."""

    def __init__(self) -> None:
        self.ids_by_source: dict[object, list[Ids]] = {}

    def record_ids(self, source: object, ids: Ids) -> Ids:
        self.ids_by_source.setdefault(source, []).append(ids)
        return ids

    def generate_ids(self, db: Session, count: int = 5000) -> tuple[int, int]:
        """Generates and records `count` IDs, and returns the datacenter and machine of the last one."""
        last_id = int(self.record_ids(db.info.host, db.generate_ids(count))[-1])
        return last_id >> 17 & 31, last_id >> 12 & 31

    def check_ids(self) -> None:
        assert all(is_increasing(*batches) for batches in self.ids_by_source.values())
        all_batches = [batch for batches in self.ids_by_source.values() for batch in batches]
        assert not all_batches or are_distinct(*all_batches)


def expect_lease_error(db: Session, sqlstate: str, expected_text: str) -> None:
    """Generates IDs until the lease expires, and checks the error, which must be raised within 5 s of the call."""
    db.run("SET statement_timeout = '6 s'")

    def get_error() -> psycopg.Error | None:
        try:
            db.run(NEXT)
        except psycopg.Error as error:
            return error
        return None

    error = wait_until(get_error)
    assert error and (error.sqlstate, expected_text in str(error)) == (sqlstate, True), error
    assert db.fetch_row("SELECT can_draw, error_code FROM snowflake_health()") == (False, sqlstate)


def wait_for_recovery(id_checker: UniquenessChecker, db: Session) -> tuple[int, int] | None:
    """Retries until `db` generates IDs, and returns their node."""

    def try_generate() -> tuple[int, int] | None:
        with contextlib.suppress(psycopg.OperationalError):
            return id_checker.generate_ids(db)
        return None

    return wait_until(try_generate)
