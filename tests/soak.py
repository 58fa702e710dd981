"""Clients generate IDs and tickets during random kills, clock steps, slow syncs and failovers.

It runs twice, and each run compares every ID that any client received. With healthy clocks, all servers have one node.
With clocks that step and have a large skew, each standby needs its own node for that guarantee.
"""

import contextlib
import itertools
import random
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import psycopg
from numpy.typing import NDArray

from harness import Cluster, ClusterFactory, Session, is_increasing
from harness.leases import reload_settings
from harness.session import Ids
from soak_options import parse_options
from soak_pauses import PauseRecorder

DATABASES = ["postgres", "other"]
CLIENT_COUNT = 16
CALLS = {
    "ARRAY(SELECT snowflake_next() FROM generate_series(1, 300))": "id",
    "snowflake_batch(30000)": "id",
    # A layout with so few IDs per tick that the clients keep it at the maximum clock drift of 1 s.
    """snowflake_batch(40, '{"sequence_bits": 1}')""": "slow id",
    "ARRAY(SELECT snowflake_ticket('tickets') FROM generate_series(1, 1000))": "ticket",
}
ID_KINDS = ["id", "slow id"]


@dataclass
class Sample:
    """The values from one statement. `start_event` and `end_event` are indexes in a total order of client events."""

    kind: str
    database: str
    timeline: int
    start_event: int
    end_event: int
    count: int
    # The first and last value of each range of consecutive values.
    ranges: NDArray[np.int64]


def compress_to_ranges(values: Ids) -> NDArray[np.int64]:
    assert is_increasing(values), "a value was out of order within its statement"
    gaps = np.diff(values) > 1
    return np.column_stack([values[np.r_[True, gaps]], values[np.r_[gaps, True]]])


def check_distinct(samples: list[Sample]) -> None:
    ranges = np.concatenate([sample.ranges for sample in samples])
    ranges = ranges[ranges[:, 0].argsort()]
    assert (ranges[1:, 0] > ranges[:-1, 1]).all(), "a value was repeated"


def check_samples(samples: Iterable[Sample]) -> None:
    """Asserts that no value is in two samples, and that each sample exceeds all that ended before it started."""
    samples = sorted(samples, key=lambda sample: sample.end_event)
    if not samples:
        return
    check_distinct(samples)
    max_values = np.maximum.accumulate([0] + [sample.ranges[-1, 1] for sample in samples])
    end_events = [sample.end_event for sample in samples]
    finished_counts = np.searchsorted(end_events, [sample.start_event for sample in samples])
    assert ([sample.ranges[0, 0] for sample in samples] > max_values[finished_counts]).all(), "a value was out of order"


class WaitFunction(Protocol):
    def __call__[T](self, condition: Callable[[], T | None], interval: float = ...) -> T: ...


@contextlib.contextmanager
def supervise_clients(
    clients: list[Future[None]], stop_event: threading.Event, deadline: float
) -> Iterator[WaitFunction]:
    """Yields a function that waits for a condition and raises any client's error. Stops the clients on exit."""

    def wait_for[T](condition: Callable[[], T | None], interval: float = 0.01) -> T:
        while not (result := condition()):
            assert time.monotonic() < deadline, "the soak exceeded its timeout"
            for client in clients:
                if client.done():
                    client.result()
            time.sleep(interval)
        return result

    try:
        yield wait_for
    finally:
        stop_event.set()
        wait(clients, timeout=60)
    for client in clients:
        client.result()


def choose_sync_delay(rng: random.Random, max_sync_delay: float) -> float:
    return max_sync_delay / rng.choice([1, 3, 10, 30])


def build_node_settings(timeline: int) -> dict[str, object]:
    """Each timeline has a lower node than the last, so its IDs are higher only if their times are."""
    datacenter, machine = divmod(1023 - timeline, 32)
    return {"pg_snowflake.datacenter": datacenter, "pg_snowflake.machine": machine}


class Soak:
    def __init__(self, cluster_factory: ClusterFactory, seed: int, healthy: bool, max_sync_delay: float) -> None:
        self.cluster_factory, self.seed, self.healthy = cluster_factory, seed, healthy
        self.max_sync_delay, self.pauses = max_sync_delay, PauseRecorder()
        self.event_counter = itertools.count()
        self.samples: list[Sample] = []
        self.stop_event = threading.Event()
        # Clients read the timeline and the primary atomically, so a sample is never assigned to the wrong timeline.
        self.current = 0, cluster_factory.create_server(build_node_settings(0), clock=0, slow_sync=True)
        self.primary.create_database(DATABASES[1])
        for database in DATABASES:
            self.primary.psql("CREATE SEQUENCE tickets; CREATE TABLE stored (start_event bigint)", database)
        self.standby = self.create_standby(streaming=not healthy)

    def create_standby(self, streaming: bool) -> Cluster:
        standby = self.cluster_factory.create_standby(self.primary, clock=0, streaming=streaming, slow_sync=True)
        if not self.healthy:
            reload_settings(standby, build_node_settings(self.timeline + 1))
        return standby

    @property
    def timeline(self) -> int:
        return self.current[0]

    @property
    def primary(self) -> Cluster:
        return self.current[1]

    def run_client(self, client_index: int) -> None:
        rng, database = random.Random(f"{self.seed} {client_index}"), DATABASES[client_index % len(DATABASES)]
        while not self.stop_event.is_set():
            timeline, server = self.current
            # The error from a killed server has no SQLSTATE, or one of class 57. Any other error fails the soak.
            try:
                with server.connect(database) as session:
                    while not self.stop_event.is_set() and timeline == self.timeline:
                        self.collect_sample(session, database, timeline, rng)
            except psycopg.OperationalError as error:
                if error.sqlstate and not error.sqlstate.startswith("57"):
                    raise
                time.sleep(0.03)

    def collect_sample(self, session: Session, database: str, timeline: int, rng: random.Random) -> None:
        call = rng.choice(list(CALLS))
        session.run("BEGIN")
        start_event = next(self.event_counter)
        values = session.fetch_ids(call)
        end_event = next(self.event_counter)
        if CALLS[call] in ID_KINDS:
            self.pauses.record_id(timeline)
        ranges = compress_to_ranges(values)
        self.samples.append(Sample(CALLS[call], database, timeline, start_event, end_event, len(values), ranges))
        session.run(rng.choice(["ROLLBACK", f"INSERT INTO stored VALUES ({start_event}); COMMIT"]))

    def inject_fault(self, kind: str, rng: random.Random) -> None:
        # Syncs stay slow until the next fault, which can therefore interrupt one.
        self.primary.set_sync_delay(0)
        if not self.healthy:
            self.primary.set_clock(rng.choice([-3600, -60, -5, -0.5, 0, 0.5, 5, 60]) - 5 * self.timeline)
        if kind == "backend kill":
            with contextlib.closing(self.primary.connect()) as session:
                self.primary.kill_backend(session.info.backend_pid)
            self.pauses.record_writable(self.timeline)
        elif kind == "server kill":
            self.primary.kill()
            self.primary.start()
            self.pauses.record_writable(self.timeline)
        elif kind == "failover":
            self.fail_over(rng)
        elif kind == "slow sync":
            self.primary.set_sync_delay(choose_sync_delay(rng, self.max_sync_delay))

    def fail_over(self, rng: random.Random) -> None:
        old = self.primary
        skewed_offset = rng.choice([-3600, -5]) - 5 * self.timeline
        self.standby.set_clock(-0.99 * (self.timeline % 2 == 0) if self.healthy else skewed_offset)
        old.kill()
        self.standby.promote()
        self.pauses.record_writable(self.timeline + 1)
        self.current = self.timeline + 1, self.standby
        shutil.rmtree(old.data_directory)
        self.standby = self.create_standby(streaming=rng.random() < 0.5)

    def count_values(self, kind: str) -> int:
        return sum(sample.count for sample in self.samples if sample.kind == kind)

    def verify_samples(self) -> int:
        """Checks all samples, and returns the number whose rows survived a failover."""
        # No ID repeats, on any server. With healthy clocks all are in order too, even if a failover lost their rows.
        for kind in ID_KINDS:
            samples = [sample for sample in self.samples if sample.kind == kind]
            (check_samples if self.healthy else check_distinct)(samples)
        sessions = [self.primary.connect(name) for name in DATABASES]
        stored_events = {event for session in sessions for event in session.fetch_column("TABLE stored")}
        for timeline in range(self.timeline + 1):
            # Between failovers, the guarantee covers the whole server, and transactions that rolled back.
            visible = [sample for sample in self.samples if sample.timeline == timeline]
            for kind in ID_KINDS:
                check_samples(sample for sample in visible if sample.kind == kind)
            # Across a failover, it covers each database's surviving rows.
            visible += [
                sample for sample in self.samples if sample.timeline < timeline and sample.start_event in stored_events
            ]
            for group in itertools.product(DATABASES, set(CALLS.values())):
                check_samples(sample for sample in visible if (sample.database, sample.kind) == group)
        return sum(sample.timeline < self.timeline and sample.start_event in stored_events for sample in self.samples)


def run_soak(
    seed: int, min_id_count: int, fault_count: int, timeout_seconds: float, max_sync_delay: float, healthy: bool
) -> dict[str, float]:
    rng, deadline, totals = random.Random(seed), time.monotonic() + timeout_seconds, Counter[str]()
    kinds = ["backend kill", "server kill", "failover", "slow sync"] + (["failover"] if healthy else ["clock step"] * 2)
    faults = (kind for _ in itertools.count() for kind in rng.sample(kinds, len(kinds)))
    with ThreadPoolExecutor(CLIENT_COUNT) as pool, ClusterFactory() as cluster_factory:
        soak = Soak(cluster_factory, seed, healthy, max_sync_delay)
        clients = [pool.submit(soak.run_client, client_index) for client_index in range(CLIENT_COUNT)]
        with supervise_clients(clients, soak.stop_event, deadline) as wait_for:

            def wait_for_ids(statement_count: int) -> None:
                target = len(soak.pauses.id_times) + statement_count
                wait_for(lambda: len(soak.pauses.id_times) >= target)

            wait_for_ids(100)
            while totals.total() < fault_count or soak.count_values("id") < min_id_count:
                kind = next(faults)
                soak.inject_fault(kind, rng)
                totals[kind] += 1
                # The next fault is injected only after the server has resumed generating IDs.
                wait_for_ids(4 * CLIENT_COUNT if kind == "slow sync" else rng.randrange(10, 75) + 150 * healthy)
            pauses = soak.pauses.compute_pauses(time.time())
            soak.primary.set_sync_delay(0)
        totals.update(survivors=soak.verify_samples())
        totals.update(ids=sum(map(soak.count_values, ID_KINDS)), tickets=soak.count_values("ticket"))
    return {**totals, **pauses}


if __name__ == "__main__":
    options = parse_options(__doc__)
    limits = options.min_id_count, options.fault_count, options.timeout_seconds, options.max_sync_delay
    for clocks in ("skewed", "healthy"):
        results = run_soak(options.seed, *limits, healthy=clocks == "healthy")
        print(f"{clocks} clocks: no duplicate or out-of-order value:", results, flush=True)
