"""Real servers in a temporary directory, each of which listens only on its own Unix socket."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg
import pytest

from .session import Session, wait_until


def run_pg_config(option: str) -> str:
    return subprocess.check_output([os.environ["PG_CONFIG"], option], text=True).strip()


BIN_DIRECTORY = Path(run_pg_config("--bindir"))
VERSION = int(os.environ["PG"])

# PostgreSQL does not run as root.
_NOBODY = pwd.getpwnam("nobody")
SERVER_USER_OPTIONS: dict[str, Any] = (
    {"user": _NOBODY.pw_uid, "group": _NOBODY.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
)

DEFAULT_SETTINGS: dict[str, object] = {
    "listen_addresses": "",
    "pg_snowflake.machine": 1,
    # Killing a process loses no completed write. The Rust simulation covers power loss.
    "fsync": "off",
    "shared_buffers": "32MB",
    "timezone": "UTC",
    "wal_retrieve_retry_interval": "100ms",
    "wal_keep_size": "256MB",
}

SLOW_SYNC_SETTINGS: dict[str, object] = {
    "fsync": "on",
    # The `open_` methods make no call that the library could delay.
    "wal_sync_method": "fdatasync",
    # One sync at the start of recovery, instead of one for each file.
    "recovery_init_sync_method": "syncfs",
}


def find_release_directory(release: str) -> Path:
    """Returns the directory that has the library and the install script of an earlier `release`."""
    if VERSION >= 19:
        pytest.skip(f"{release} was not released for PostgreSQL {VERSION}")
    return Path(os.environ["RELEASES"], release)


def chown_to_server_user(path: Path) -> None:
    if SERVER_USER_OPTIONS:
        os.chown(path, _NOBODY.pw_uid, _NOBODY.pw_gid)


class Cluster:
    def __init__(self, base_directory: Path, clock: float | None) -> None:
        """If `clock` is not None, the server runs under libfaketime, with that offset in seconds."""
        base_directory.mkdir()
        chown_to_server_user(base_directory)
        self.base_directory = base_directory
        self.data_directory = base_directory / "data"
        self.bin_directory = BIN_DIRECTORY
        self.mark_file = self.data_directory / "pg_snowflake.mark"
        self.env = {"PATH": os.environ["PATH"], "PGHOST": str(base_directory), "PGUSER": "postgres", "LC_ALL": "C"}
        self.postmaster: subprocess.Popen[str] | None = None
        self.sessions: list[Session] = []
        # A command prefix for the postmaster, such as strace.
        self.wrapper: list[str] = []
        self.slow_sync_library: Path | None = None
        self.uses_faketime = clock is not None
        if clock is not None:
            self.set_clock(clock)

    def set_clock(self, offset_seconds: float) -> None:
        """Sets the offset of this server's wall clock from the real one."""
        assert self.uses_faketime
        self.replace_file("clock", f"{offset_seconds:+.3f}\n")

    def replace_file(self, name: str, text: str) -> None:
        """Atomically replaces the file `name` in the base directory, which the server may be reading."""
        temporary_file = self.base_directory / f"{name}.new"
        temporary_file.write_text(text)
        temporary_file.chmod(0o644)
        temporary_file.rename(self.base_directory / name)

    def enable_slow_sync(self) -> None:
        """From its next start, the server runs with `fsync` on and under slow_sync.c, with a delay of 0."""
        self.slow_sync_library = self.base_directory / "slow_sync.so"
        source = Path(__file__).with_name("slow_sync.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", self.slow_sync_library, source], check=True)
        self.slow_sync_library.chmod(0o755)
        self.configure(SLOW_SYNC_SETTINGS)

    def set_sync_delay(self, seconds: float) -> None:
        """Sets the duration of each later sync. A checkpoint, as in a clean shutdown, makes one for each dirty file."""
        assert self.slow_sync_library
        self.replace_file("sync_delay", f"{round(seconds * 1e6)}\n")

    def count_syncs(self, session: Session) -> int:
        """Returns the number of syncs that the backend of `session` has started."""
        assert self.slow_sync_library
        return (self.base_directory / "sync_log").read_text().split().count(str(session.info.backend_pid))

    def run_program(self, name: str, *arguments: object, stdin: str = "") -> str:
        """Runs the PostgreSQL program `name` against this server, and returns its standard output."""
        command = [str(self.bin_directory / name), *map(str, arguments)]
        result = subprocess.run(
            command,
            input=stdin,
            text=True,
            capture_output=True,
            env=self.env,
            cwd=self.base_directory,
            **SERVER_USER_OPTIONS,
        )
        if result.returncode:
            raise RuntimeError(f"{command} failed:\n{result.stdout}\n{result.stderr}")
        return str(result.stdout)

    def psql(self, script: str, database: str = "postgres", user: str = "postgres") -> str:
        return self.run_program("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-d", database, "-U", user, stdin=script)

    def initdb(self) -> None:
        options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync", "--data-checksums"]
        self.run_program("initdb", "--pgdata", self.data_directory, "--username=postgres", *options)

    def run_pg_upgrade(self, old: "Cluster", *options: str) -> None:
        """Upgrades the stopped cluster `old` into this one, which must be initialized and stopped."""
        binaries = "-b", old.bin_directory, "-B", self.bin_directory
        directories = "-d", old.data_directory, "-D", self.data_directory
        self.run_program("pg_upgrade", *options, *binaries, *directories, "-U", "postgres")

    def configure(self, settings: dict[str, object]) -> None:
        with (self.data_directory / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def use_library(self, release: str | None) -> None:
        """After a reload, new connections load the library of `release`, or of this version if it is None."""
        prefix = f"{find_release_directory(release)}:" if release else ""
        self.configure({"dynamic_library_path": prefix + "$libdir"})

    def start(self) -> None:
        env = dict(self.env)
        if self.uses_faketime:
            env |= {
                "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"))),
                "FAKETIME_TIMESTAMP_FILE": str(self.base_directory / "clock"),
                "FAKETIME_NO_CACHE": "1",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_DISABLE_SHM": "1",
                # To fake file times, libfaketime acquires a semaphore, which a killed process would never release.
                "NO_FAKE_STAT": "1",
            }
        if self.slow_sync_library:
            env |= {
                "LD_PRELOAD": f"{self.slow_sync_library} {env.get('LD_PRELOAD', '')}".strip(),
                "SYNC_DELAY_FILE": str(self.base_directory / "sync_delay"),
                "SYNC_LOG_FILE": str(self.base_directory / "sync_log"),
            }
        command: list[Path | str] = [*self.wrapper, self.bin_directory / "postgres"]
        command += ["-D", self.data_directory, "-k", self.base_directory]
        with (self.base_directory / "log").open("a") as log:
            self.postmaster = subprocess.Popen(
                command, stdout=log, stderr=log, env=env, cwd=self.base_directory, **SERVER_USER_OPTIONS
            )
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            assert self.postmaster and self.postmaster.poll() is None, self.read_log()
            with contextlib.suppress(psycopg.OperationalError), self.connect():
                return True
            return False

        wait_until(is_ready)

    def stop(self, stop_signal: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a clean shutdown and SIGQUIT an immediate one."""
        if self.postmaster:
            self.postmaster.send_signal(stop_signal)
            self.postmaster.wait(60)
            self.postmaster = None

    def list_child_pids(self) -> list[int]:
        """The postmaster must have been sent SIGSTOP. It then reaps no child, so the PIDs cannot be reused."""
        assert self.postmaster
        pid = self.postmaster.pid
        os.waitid(os.P_PID, pid, os.WSTOPPED)
        stat_files = Path("/proc").glob("[0-9]*/stat")
        return [int(file.parent.name) for file in stat_files if read_process_status(file)[1] == pid]

    def kill(self) -> None:
        """Sends SIGKILL to the postmaster and to each of its children."""
        assert self.postmaster
        pid = self.postmaster.pid
        os.kill(pid, signal.SIGSTOP)
        child_pids = self.list_child_pids()
        for child_pid in child_pids:
            os.kill(child_pid, signal.SIGKILL)
        stat_files = [Path(f"/proc/{child_pid}/stat") for child_pid in child_pids]
        wait_until(lambda: all(read_process_status(file)[0] == "Z" for file in stat_files))
        self.stop(signal.SIGKILL)

    def kill_backend(self, pid: int) -> None:
        """Sends SIGKILL to the backend `pid`, and waits until crash recovery has finished."""
        recovery_count = self.read_log().count("reinitializing")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.read_log().count("reinitializing") > recovery_count)
        self.wait_until_ready()

    def block_mark_file_write(self) -> Path:
        """Makes the next write of the mark file block, as on a stalled disk, until the returned FIFO is read."""
        # If the mark file is missing, the server writes a new one under this temporary name.
        self.mark_file.unlink()
        pipe = self.data_directory / "pg_snowflake.mark.tmp"
        os.mkfifo(pipe)
        chown_to_server_user(pipe)
        return pipe

    def restart(self) -> None:
        self.stop()
        self.start()

    def read_log(self) -> str:
        return (self.base_directory / "log").read_text(errors="replace")

    def connect(self, database: str = "postgres", user: str = "postgres", **options: Any) -> Session:
        options = {
            "host": str(self.base_directory),
            "port": 5432,
            "autocommit": True,
            "prepare_threshold": None,
            **options,
        }
        session = Session.connect(dbname=database, user=user, **options)
        self.sessions.append(session)
        return session

    def create_database(self, name: str, owner: str = "postgres") -> Session:
        """Creates a database, creates the extension in it as `owner`, and returns that connection."""
        with self.connect() as admin:
            admin.run(f"CREATE DATABASE {name} OWNER {owner}")
        session = self.connect(name, owner)
        session.run("CREATE EXTENSION pg_snowflake")
        return session

    def wait_for_replay(self, primary: "Cluster") -> None:
        """Waits until this standby has replayed all WAL that `primary` has flushed."""
        with primary.connect() as source, self.connect() as standby:
            lsn = source.fetch_value("SELECT pg_current_wal_flush_lsn()::text")
            wait_until(lambda: standby.fetch_value("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", lsn))

    def promote(self) -> None:
        with self.connect() as session:
            session.run("SELECT pg_promote(wait => false)")
            wait_until(lambda: not session.fetch_value("SELECT pg_is_in_recovery()"))

    def remove(self) -> None:
        self.stop(signal.SIGQUIT)
        for session in self.sessions:
            session.close()
        shutil.rmtree(self.base_directory, ignore_errors=True)


def read_process_status(stat_file: Path) -> tuple[str, int]:
    """Returns the state and parent PID from /proc/<pid>/stat. A missing process is reported as a zombie."""
    try:
        state, parent = stat_file.read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "Z", 0
    return state, int(parent)


class ClusterFactory(contextlib.AbstractContextManager["ClusterFactory"]):
    """Creates clusters, and stops and removes all of them on exit."""

    def __init__(self) -> None:
        self.base_directory = Path(tempfile.mkdtemp(prefix="pg_snowflake.", dir="/tmp"))
        chown_to_server_user(self.base_directory)
        self.clusters: list[Cluster] = []

    def __exit__(self, *_: object) -> None:
        for cluster in self.clusters:
            cluster.remove()
        shutil.rmtree(self.base_directory)

    def create_empty(self, clock: float | None = None) -> Cluster:
        self.clusters.append(Cluster(self.base_directory / str(len(self.clusters)), clock))
        return self.clusters[-1]

    def create_server(
        self,
        settings: dict[str, object] | None = None,
        clock: float | None = None,
        bin_directory: Path = BIN_DIRECTORY,
        release: str | None = None,
        slow_sync: bool = False,
    ) -> Cluster:
        """Starts a server with the extension in its `postgres` database: this version, or an earlier `release`."""
        cluster = self.create_empty(clock)
        cluster.bin_directory = bin_directory
        cluster.initdb()
        cluster.configure(DEFAULT_SETTINGS | (settings or {}))
        if slow_sync:
            cluster.enable_slow_sync()
        if release:
            cluster.use_library(release)
        cluster.start()
        cluster.psql("CREATE EXTENSION pg_snowflake" + (f" VERSION '{release}'" if release else ""))
        return cluster

    def create_backup(self, primary: Cluster, *options: str, clock: float | None = None) -> Cluster:
        cluster = self.create_empty(clock)
        options = "--checkpoint=fast", "--no-sync", *options
        primary.run_program("pg_basebackup", "--pgdata", cluster.data_directory, *options)
        return cluster

    def create_standby(
        self, primary: Cluster, clock: float | None = None, streaming: bool = True, slow_sync: bool = False
    ) -> Cluster:
        """Starts a standby of `primary`. If `streaming` is false, it receives no WAL after the base backup."""
        cluster = self.create_backup(primary, *["--write-recovery-conf"] * streaming, clock=clock)
        (cluster.data_directory / "standby.signal").touch()
        chown_to_server_user(cluster.data_directory / "standby.signal")
        if slow_sync:
            cluster.enable_slow_sync()
        cluster.start()
        return cluster
