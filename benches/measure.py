"""Functions that time trials in interleaved rounds, and the results from which the report is built."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from harness import Cluster, Session

Trial = Callable[[], float]


@dataclass
class Results:
    tables: dict[str, list[list[str]]] = field(default_factory=dict)
    goals: list[list[str]] = field(default_factory=list)

    def record_min_goal(self, goal: str, measured: float, target: float) -> None:
        self.goals.append([goal, f"≥ {target:g}", f"{measured:.3g}", "met" if measured >= target else "**missed**"])

    def record_max_goal(self, goal: str, measured: float, target: float) -> None:
        self.goals.append([goal, f"≤ {target:g}", f"{measured:.3g}", "met" if measured <= target else "**missed**"])


def time_statement(db: Session, sql: str) -> float:
    start_time = time.perf_counter()
    db.run(sql)
    return time.perf_counter() - start_time


def create_trial(db: Session, sql: str) -> Trial:
    return partial(time_statement, db, sql)


def collect_samples[K](trials: Mapping[K, Trial], round_count: int) -> dict[K, list[float]]:
    """Runs all `trials` in each round, alternating between forward and reverse order."""
    samples: dict[K, list[float]] = {name: [] for name in trials}
    for round_index in range(round_count):
        for name in list(trials)[:: -1 if round_index % 2 else 1]:
            samples[name].append(trials[name]())
    return samples


def measure_medians[K](trials: Mapping[K, Trial], round_count: int) -> dict[K, float]:
    """Returns the median of each trial's samples."""
    return {name: statistics.median(values) for name, values in collect_samples(trials, round_count).items()}


def wait_for_zero_drift(db: Session) -> None:
    """Waits until no generator is ahead of the clock, so that the next burst is not timed at the rate limit."""
    view = db.fetch_value("SELECT oid::regclass::text FROM pg_class WHERE relname = 'snowflake_status'")
    db.run(f"SELECT pg_sleep_for(max(lead)) FROM {view}")


def run_pgbench(
    server: Cluster,
    scripts: list[str],
    client_count: int,
    duration_seconds: int,
    protocol: str = "prepared",
    variables: Mapping[str, str] | None = None,
) -> list[NDArray[np.int64]]:
    """Runs a random mix of `scripts`, and returns the latencies of each in microseconds."""
    files = [server.base_directory / f"script{number}" for number in range(len(scripts))]
    for file, script in zip(files, scripts, strict=True):
        file.write_text(script)
        file.chmod(0o644)
    options = [f"--client={client_count}", f"--time={duration_seconds}", f"--protocol={protocol}"]
    options += ["--no-vacuum", "--log", *(f"--define={name}={value}" for name, value in (variables or {}).items())]
    server.run_program("pgbench", *options, *(f"--file={file}" for file in files))
    (log,) = server.base_directory.glob("pgbench_log.*")
    latency, script_number = np.loadtxt(log, np.int64, usecols=(2, 3), unpack=True)
    log.unlink()
    return [latency[script_number == number] for number in range(len(scripts))]
