"""Identically configured servers, their clones and an application generate IDs during server and registry faults.

At any clock offsets, no ID may be returned twice, and the IDs of each lease holder must be strictly increasing.
"""

import contextlib
import functools
import itertools
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg

from harness import ClusterFactory
from harness.leases import LEASE_WORKER_PIDS, build_lease_settings, create_registry, suspend_server
from harness.manual import ROOT
from harness.session import Ids
from soak import (
    CALLS,
    ID_KINDS,
    Sample,
    check_distinct,
    check_samples,
    choose_sync_delay,
    compress_to_ranges,
    supervise_clients,
)
from soak_options import parse_options
from soak_pauses import PauseRecorder

SERVER_COUNT, CLIENT_COUNT = 3, 12
SERVER_FAULTS = ["backend kill", "server kill", "lease worker kill", "clone", "clock step", "pause", "slow sync"]
REGISTRY_FAULTS = ["registry kill", "registry pause", "registry failover", "registry slow sync"]
MAX_LEASE_SECONDS = 2


class Fleet:
    def __init__(self, cluster_factory: ClusterFactory, seed: int, max_sync_delay: float) -> None:
        self.cluster_factory, self.seed = cluster_factory, seed
        self.event_counter, self.holder_ids = itertools.count(), itertools.count(1)
        self.samples: list[Sample] = []
        self.lease_errors, self.max_sync_delay = 0, max_sync_delay
        # A server is identified by its index in `servers`, so a clone continues the pause of the one it replaces.
        self.pauses = PauseRecorder()
        self.stop_event = threading.Event()

        self.registry = create_registry(cluster_factory, max_duration=f"{MAX_LEASE_SECONDS} s")
        self.registry.enable_slow_sync()
        self.registry.restart()
        self.registry.psql(f"""SELECT snowflake_add_nodes('servers', n, 0, 31) FROM generate_series(2, 15) AS n;
            SELECT snowflake_add_nodes('pods', n, 0, 31, '{MAX_LEASE_SECONDS} s')
            FROM generate_series(16, 31) AS n""")
        # A socket directory that always points to the current registry, so that clients follow a failover.
        self.registry_symlink = cluster_factory.base_directory / "registry"
        self.activate_registry()
        conninfo = f"host={self.registry_symlink} dbname=postgres user=holder"
        settings = build_lease_settings(self.registry) | {"pg_snowflake.registry": conninfo}
        # (holder ID, server). A clone gets a new holder ID, since its IDs need not exceed those of the replaced server.
        self.servers = [
            (next(self.holder_ids), cluster_factory.create_server(settings, clock=0, slow_sync=True))
            for _ in range(SERVER_COUNT)
        ]

    def activate_registry(self) -> None:
        """Runs the registry's recovery, creates a standby that receives no later WAL, and updates the symlink."""
        self.registry.psql("SELECT pgsnowflake.snowflake_recover()")
        self.standby = self.cluster_factory.create_standby(self.registry, streaming=False, slow_sync=True)
        self.registry_symlink.unlink(missing_ok=True)
        self.registry_symlink.symlink_to(self.registry.base_directory)

    def record_sample(self, kind: str, holder_id: int, start_event: int, ids: Ids) -> None:
        """Stores `holder_id` as the sample's timeline. The application is holder 0."""
        end_event = next(self.event_counter)
        self.samples.append(Sample(kind, "", holder_id, start_event, end_event, len(ids), compress_to_ranges(ids)))

    def run_client(self, client_index: int) -> None:
        rng = random.Random(f"{self.seed} {client_index}")
        calls = [call for call, kind in CALLS.items() if kind in ID_KINDS]
        while not self.stop_event.is_set():
            holder_id, server = self.servers[client_index % SERVER_COUNT]
            try:
                with server.connect() as session:
                    while not self.stop_event.is_set():
                        call, start_event = rng.choice(calls), next(self.event_counter)
                        self.record_sample(CALLS[call], holder_id, start_event, session.fetch_ids(call))
                        self.pauses.record_id(client_index % SERVER_COUNT)
            except psycopg.OperationalError as error:
                if "could not lease a node" in str(error):
                    self.lease_errors += 1
                elif error.sqlstate and not error.sqlstate.startswith("57"):
                    raise
                time.sleep(0.03)

    def run_application(self) -> None:
        command = [sys.executable, str(ROOT / "examples/lease/holder.py"), "pods", str(MAX_LEASE_SECONDS)]
        env = {"PGHOST": str(self.registry_symlink), "PGUSER": "holder", "PGDATABASE": "postgres"}
        pipe, devnull = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(command, env=env, text=True, stdin=pipe, stdout=pipe, stderr=devnull) as process:
            assert process.stdin and process.stdout
            while not self.stop_event.wait(0.05):
                start_event = next(self.event_counter)
                print(2000, file=process.stdin, flush=True)
                if (response := process.stdout.readline()) != "the lease has expired\n":
                    self.record_sample("id", 0, start_event, np.array(response.split(), np.int64))

    def have_holders_resumed(self, first_sample_index: int) -> bool:
        return len({sample.timeline for sample in self.samples[first_sample_index:]}) > 2

    def inject_fault(self, kind: str, rng: random.Random) -> None:
        index = rng.randrange(SERVER_COUNT)
        server = self.servers[index][1]
        if kind == "backend kill":
            with contextlib.closing(server.connect()) as session:
                server.kill_backend(session.info.backend_pid)
            self.pauses.record_writable(index)
        elif kind == "lease worker kill":
            server.psql(f"SELECT pg_terminate_backend(pid) FROM ({LEASE_WORKER_PIDS}) AS workers")
        elif kind == "server kill":
            server.kill()
            server.start()
            self.pauses.record_writable(index)
        elif kind == "clone":
            clone = self.cluster_factory.create_backup(self.servers[index - 1][1], clock=0)
            clone.enable_slow_sync()
            clone.start()
            self.servers[index] = next(self.holder_ids), clone
            server.kill()
            self.pauses.record_writable(index)
        elif kind == "clock step":
            for _, other in self.servers:
                other.set_clock(rng.choice([-3600, -4, -0.5, 1.5, 3600]) if other is server else 0)
        elif kind in ("pause", "registry pause"):
            with suspend_server(server if kind == "pause" else self.registry):
                time.sleep(rng.choice([0.5, MAX_LEASE_SECONDS + 1]))
        elif kind in ("slow sync", "registry slow sync"):
            target, delay = (
                server if kind == "slow sync" else self.registry,
                choose_sync_delay(rng, self.max_sync_delay),
            )
            target.set_sync_delay(delay)
            time.sleep(0.5 + 2 * delay)
            target.set_sync_delay(0)
        else:
            self.registry.kill()
            if kind == "registry failover":
                self.registry = self.standby
                self.registry.promote()
            else:
                self.standby.remove()
                self.registry_symlink.unlink()
                self.registry.start()
            self.activate_registry()


def run_soak(seed: int, fault_count: int, timeout_seconds: float, max_sync_delay: float) -> dict[str, float]:
    rng, deadline, totals = random.Random(seed), time.monotonic() + timeout_seconds, Counter[str]()
    kinds = SERVER_FAULTS + REGISTRY_FAULTS
    with ThreadPoolExecutor(CLIENT_COUNT + 1) as pool, ClusterFactory() as cluster_factory:
        fleet = Fleet(cluster_factory, seed, max_sync_delay)
        clients = [pool.submit(fleet.run_application)]
        clients += [pool.submit(fleet.run_client, client_index) for client_index in range(CLIENT_COUNT)]
        with supervise_clients(clients, fleet.stop_event, deadline) as wait_for:
            # The application exits if the registry is down at its first lease, so no fault is injected before that.
            wait_for(lambda: any(sample.timeline == 0 for sample in fleet.samples))
            while totals.total() < fault_count:
                for kind in rng.sample(kinds, len(kinds)):
                    # Injects each fault only after three lease holders have resumed generating IDs.
                    wait_for(functools.partial(fleet.have_holders_resumed, len(fleet.samples)))
                    fleet.inject_fault(kind, rng)
                    totals[kind] += 1
            pauses = fleet.pauses.compute_pauses(time.time())

    for kind in ID_KINDS:
        check_distinct([sample for sample in fleet.samples if sample.kind == kind])
        for holder_id in {sample.timeline for sample in fleet.samples}:
            check_samples(sample for sample in fleet.samples if (sample.kind, sample.timeline) == (kind, holder_id))
    totals.update(ids=sum(sample.count for sample in fleet.samples), lease_errors=fleet.lease_errors)
    totals.update(application_ids=sum(sample.count for sample in fleet.samples if sample.timeline == 0))
    return {**totals, **pauses}


if __name__ == "__main__":
    options = parse_options(__doc__)
    results = run_soak(options.seed, options.fault_count, options.timeout_seconds, options.max_sync_delay)
    print("leases: no duplicate or out-of-order ID:", results)
