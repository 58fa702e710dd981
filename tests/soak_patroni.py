"""Clients insert rows through switchovers, crashes and failovers of a Patroni cluster that is its own registry.

All IDs must be distinct and increasing, and an insert must commit within 10 s of a primary accepting writes.
"""

import itertools
import os
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg

from harness import ClusterFactory, Session, wait_until
from harness.patroni import Member, PatroniCluster
from soak import Sample, WaitFunction, check_samples, compress_to_ranges, supervise_clients
from soak_options import parse_options
from soak_pauses import PauseRecorder

CLIENT_COUNT = 4
EVENTS = ["switchover", "switchover", "postmaster kill", "member kill", "backend kill"]
MAX_RESUME_SECONDS = 10
# The soak ends early after a pause of this length.
RESUME_TIMEOUT_SECONDS = 30
INSERT = "INSERT INTO orders (total) SELECT generate_series(1, 20) RETURNING id"


class PatroniSoak:
    def __init__(self, cluster: PatroniCluster) -> None:
        self.cluster = cluster
        self.event_counter = itertools.count()
        self.samples: list[Sample] = []
        # A server is identified by its port.
        self.pauses = PauseRecorder()
        self.lease_errors: list[str] = []
        self.stop_event = threading.Event()

    def start_cluster(self, preload: bool) -> None:
        """Sets up the registry as docs/servers.md describes."""
        cluster = self.cluster
        registry = f"{cluster.host_list} dbname=ids user=app passfile={cluster.passfile}"
        libraries = "pg_snowflake" if preload else ""
        cluster.start({"pg_snowflake.registry": registry, "shared_preload_libraries": libraries})
        wait_until(cluster.find_healthy_primary, seconds=120)
        with cluster.connect() as session:
            for role, database in [("registry_owner", "ids"), ("app", "shop")]:
                session.run(f"CREATE ROLE {role} LOGIN PASSWORD '{cluster.password}'")
                session.run(f"CREATE DATABASE {database} OWNER {role}")
        with cluster.connect("ids", "registry_owner") as session:
            session.run("CREATE EXTENSION pg_snowflake")
            session.run(
                "SELECT snowflake_add_nodes('servers', datacenter => 0, first_machine => 0, last_machine => 31)"
            )
            session.run("GRANT EXECUTE ON PROCEDURE snowflake_lease TO app")
        with cluster.connect("shop", "app") as session:
            session.run("CREATE EXTENSION pg_snowflake")
            session.run("CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next(), total integer)")

    def run_client(self) -> None:
        while not self.stop_event.wait(0.05):
            # The error from a stopped server has no SQLSTATE, or one of class 57. Any other but these fails the soak.
            try:
                with self.cluster.connect("shop", "app") as session:
                    while not self.stop_event.wait(0.02):
                        self.insert_rows(session)
            except psycopg.OperationalError as error:
                if "could not lease a node" in str(error):
                    self.lease_errors.append(str(error.diag.message_primary))
                elif error.sqlstate and not error.sqlstate.startswith("57"):
                    raise

    def insert_rows(self, session: Session) -> None:
        """Records the IDs before the commit, so that those of a lost transaction are compared too."""
        session.run("BEGIN")
        start_event = next(self.event_counter)
        ids = np.array(session.fetch_column(INSERT), np.int64)
        end_event = next(self.event_counter)
        self.samples.append(Sample("id", "shop", 0, start_event, end_event, len(ids), compress_to_ranges(ids)))
        session.run("COMMIT")
        self.pauses.record_id(session.info.port)

    def list_writable_times(self, since: float) -> list[tuple[int, float]]:
        entries = [(member.port, at) for member in self.cluster.members for at in member.list_writable_times()]
        return sorted((entry for entry in entries if entry[1] > since), key=lambda entry: entry[1])

    def wait_for_insert(self, since: float, wait_for: WaitFunction) -> float:
        """Returns the seconds from the first time after `since` that a member accepts writes until the next commit."""
        wait_for(lambda: self.list_writable_times(since), interval=0.2)
        writable_time, id_times = self.list_writable_times(since)[0][1], self.pauses.id_times
        deadline = writable_time + RESUME_TIMEOUT_SECONDS
        wait_for(lambda: id_times[-1][1] > writable_time or time.time() > deadline)
        return min((at for _, at in id_times if at > writable_time), default=time.time()) - writable_time

    def inject_event(self, kind: str, primary: Member, wait_for: WaitFunction) -> None:
        if kind == "switchover":
            wait_for(lambda: self.cluster.request_switchover(primary) or not self.is_primary(primary), interval=0.5)
        elif kind == "postmaster kill":
            primary.kill_postmaster()
        elif kind == "member kill":
            primary.kill()
        else:
            session = self.cluster.connect()
            os.kill(session.info.backend_pid, signal.SIGKILL)
            session.close()

    def is_primary(self, member: Member) -> bool:
        return self.cluster.call_api(member, "/primary")[0] == 200

    def run_event(self, kind: str, wait_for: WaitFunction) -> float:
        """Waits until all members are healthy, causes the event, and returns the pause after it."""
        primary = wait_for(self.cluster.find_healthy_primary, interval=0.2)
        start_time = time.time()
        self.inject_event(kind, primary, wait_for)
        resume_seconds = self.wait_for_insert(start_time, wait_for)
        # A killed member restarts only now, so that it cannot keep its leader key.
        if not primary.patroni:
            primary.start()
        return resume_seconds


def run_soak(event_count: int, timeout_seconds: float, preload: bool, synchronous: bool) -> dict[str, float]:
    deadline, totals = time.monotonic() + timeout_seconds, Counter[str]()
    with (
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
        ClusterFactory() as factory,
        PatroniCluster(factory, synchronous) as cluster,
    ):
        soak = PatroniSoak(cluster)
        try:
            soak.start_cluster(preload)
            clients = [pool.submit(soak.run_client) for _ in range(CLIENT_COUNT)]
            with supervise_clients(clients, soak.stop_event, deadline) as wait_for:
                wait_for(lambda: soak.pauses.id_times)
                start_time = time.time()
                for kind in itertools.islice(itertools.cycle(EVENTS), event_count):
                    resume_seconds = soak.run_event(kind, wait_for)
                    totals[kind] += 1
                    elapsed = time.time() - start_time
                    print(f"{elapsed:4.0f} s: event {totals.total()}, {kind}: pause {resume_seconds:.2f} s", flush=True)
                    if resume_seconds >= RESUME_TIMEOUT_SECONDS:
                        break
                soak.pauses.writable_times += soak.list_writable_times(start_time)
                pauses = soak.pauses.compute_pauses(time.time())
        except Exception:
            for member in cluster.members:
                print(f"--- {member.name}", *member.server.read_log().splitlines()[-40:], sep="\n", file=sys.stderr)
            raise

    check_samples(soak.samples)
    totals.update(ids=sum(sample.count for sample in soak.samples), lease_errors=len(soak.lease_errors))
    results = {**totals, **pauses}
    assert pauses["max_resume_seconds"] <= MAX_RESUME_SECONDS, (
        f"a pause exceeded {MAX_RESUME_SECONDS} s: {results}; the last lease error: {soak.lease_errors[-1:]}"
    )
    return results


if __name__ == "__main__":
    # Patroni runs in its own session, so it is stopped only if this process unwinds.
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    options = parse_options(__doc__)
    results = run_soak(options.event_count, options.timeout_seconds, options.preload, options.synchronous)
    print("Patroni: no duplicate or out-of-order ID:", results)
