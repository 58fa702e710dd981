"""Measures how long the clients of a soak test got no ID."""

import bisect
import itertools
import time
from collections import defaultdict


class PauseRecorder:
    """Thread-safe. Times are Unix seconds, as in a server's log. A server is identified by any hashable value."""

    def __init__(self) -> None:
        self.id_times: list[tuple[object, float]] = []
        self.writable_times: list[tuple[object, float]] = []

    def record_id(self, server: object) -> None:
        self.id_times.append((server, time.time()))

    def record_writable(self, server: object) -> None:
        """Records that `server` has just started to accept writes, after a restart, a recovery or a promotion."""
        self.writable_times.append((server, time.time()))

    def compute_pauses(self, end_time: float) -> dict[str, float]:
        """Returns the longest pause of each kind, in seconds. One that has not ended is counted until `end_time`.

        `max_resume_seconds` is from a server accepting writes until it returns an ID. `max_gap_seconds` is between two
        consecutive IDs from any servers, so it includes their downtime.
        """
        times_by_server = defaultdict[object, list[float]](list)
        id_times = sorted(self.id_times, key=lambda entry: entry[1])
        for server, id_time in id_times:
            times_by_server[server].append(id_time)

        def compute_resume_seconds(server: object, writable_time: float) -> float:
            times = times_by_server[server]
            index = bisect.bisect(times, writable_time)
            return (times[index] if index < len(times) else end_time) - writable_time

        resume_seconds = itertools.starmap(compute_resume_seconds, self.writable_times)
        intervals = itertools.pairwise([*(id_time for _, id_time in id_times), end_time])
        return {
            "max_resume_seconds": round(max(resume_seconds, default=0), 3),
            "max_gap_seconds": round(max(end - start for start, end in intervals), 3),
        }
