"""A Patroni cluster of three members with built-in Raft. Every listener is on the loopback address, with a password."""

import base64
import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from .cluster import SERVER_USER_OPTIONS, Cluster, ClusterFactory, chown_to_server_user, read_process_status
from .session import Session, wait_until

HOST = "127.0.0.1"
MEMBER_COUNT = 3
# The lowest values that Patroni accepts.
TIMEOUTS = {"ttl": 20, "loop_wait": 1, "retry_timeout": 3}


def find_free_ports(count: int) -> list[int]:
    """Returns ports below Linux's ephemeral range, so that no client is assigned one while its listener is down."""
    ports: set[int] = set()
    while len(ports) < count:
        with contextlib.suppress(OSError), socket.create_server((HOST, 20000 + secrets.randbelow(12000))) as listener:
            ports.add(listener.getsockname()[1])
    return list(ports)


def write_private_file(file: Path, text: str) -> None:
    file.touch(0o600)
    file.write_text(text)
    chown_to_server_user(file)


def signal_processes(pids: list[int], signal_number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


class Member:
    """A Patroni process and its PostgreSQL server. `server` provides only the directories and the environment."""

    def __init__(self, server: Cluster, ports: list[int]) -> None:
        self.server, self.name = server, f"member{server.base_directory.name}"
        self.port, self.api_port, self.raft_port = ports
        self.configuration_file = server.base_directory / "patroni.yml"
        self.patroni: subprocess.Popen[str] | None = None

    def start(self) -> None:
        program = shutil.which("patroni")
        assert program, "patroni is not on PATH; `make soak` installs it"
        directory = self.server.base_directory
        with (directory / "log").open("a") as log:
            self.patroni = subprocess.Popen(
                [program, self.configuration_file],
                stdout=log,
                stderr=log,
                env=self.server.env | {"HOME": str(directory)},
                cwd=directory,
                start_new_session=True,
                **SERVER_USER_OPTIONS,
            )

    def list_postmaster_pids(self) -> list[int]:
        """Patroni detaches the postmaster, so it is identified by its temporary data directory, which is unique."""
        server, pids = self.server, []
        prefix = f"{server.bin_directory}/postgres\0-D\0{server.data_directory}\0".encode()
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                if file.read_bytes().startswith(prefix):
                    pids.append(int(file.parent.name))
        return pids

    def kill_postmaster(self) -> None:
        signal_processes(self.list_postmaster_pids(), signal.SIGKILL)

    def kill_patroni(self) -> None:
        if self.patroni:
            os.killpg(self.patroni.pid, signal.SIGKILL)
            self.patroni.wait()
            self.patroni = None

    def kill(self) -> None:
        """Sends SIGKILL to Patroni, to the postmaster and to each of its children."""
        self.kill_patroni()
        pids = self.list_postmaster_pids()
        signal_processes(pids, signal.SIGSTOP)
        stat_files = Path("/proc").glob("[0-9]*/stat")
        child_pids = [int(file.parent.name) for file in stat_files if read_process_status(file)[1] in pids]
        signal_processes(child_pids + pids, signal.SIGKILL)

    def stop(self) -> None:
        """Ends with an immediate shutdown, which removes the server's shared memory."""
        self.kill_patroni()
        signal_processes(self.list_postmaster_pids(), signal.SIGQUIT)
        wait_until(lambda: not self.list_postmaster_pids())

    def list_writable_times(self) -> list[float]:
        """Returns each Unix time at which the server started to accept writes, from its log."""
        pattern = r"([\d.]+) \[\d+\] LOG:  database system is ready to accept connections"
        return [float(text) for text in re.findall(pattern, self.server.read_log())]


class PatroniCluster(contextlib.AbstractContextManager["PatroniCluster"]):
    """Stops its members on exit. All roles have the password in `passfile`."""

    def __init__(self, cluster_factory: ClusterFactory, synchronous: bool) -> None:
        self.synchronous = synchronous
        ports = find_free_ports(3 * MEMBER_COUNT)
        self.members = [Member(cluster_factory.create_empty(), ports[i::MEMBER_COUNT]) for i in range(MEMBER_COUNT)]
        self.password, self.passfile = secrets.token_hex(16), cluster_factory.base_directory / "passfile"
        write_private_file(self.passfile, f"*:*:*:*:{self.password}\n")
        port_list = ",".join(str(member.port) for member in self.members)
        self.host_list = f"host={','.join([HOST] * MEMBER_COUNT)} port={port_list}"

    def __exit__(self, *_: object) -> None:
        for member in self.members:
            member.stop()

    def start(self, settings: dict[str, object]) -> None:
        """Starts all members with the same PostgreSQL `settings`."""
        for member in self.members:
            # JSON is valid YAML.
            configuration = json.dumps(self.build_configuration(member, settings))
            write_private_file(member.configuration_file, configuration)
            member.start()

    def build_configuration(self, member: Member, settings: dict[str, object]) -> dict[str, object]:
        def build_addresses(port: int) -> dict[str, object]:
            return {"listen": f"{HOST}:{port}", "connect_address": f"{HOST}:{port}"}

        def build_credentials(username: str) -> dict[str, str]:
            return {"username": username, "password": self.password}

        directory = member.server.base_directory
        parameters = {"fsync": "off", "shared_buffers": "32MB", "log_line_prefix": "%n [%p] ", **settings}
        return {
            "scope": "soak",
            "name": member.name,
            "restapi": build_addresses(member.api_port) | {"authentication": build_credentials("patroni")},
            "raft": {
                "data_dir": str(directory / "raft"),
                "password": self.password,
                "self_addr": f"{HOST}:{member.raft_port}",
                "partner_addrs": [f"{HOST}:{other.raft_port}" for other in self.members if other is not member],
                "connection_retry_time": 0.5,
            },
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": TIMEOUTS | {"synchronous_mode": self.synchronous, "postgresql": {"use_pg_rewind": True}},
                "initdb": [{"encoding": "UTF8"}, {"locale": "C"}, "data-checksums", "no-sync"],
            },
            "postgresql": {
                **build_addresses(member.port),
                "data_dir": str(member.server.data_directory),
                "bin_dir": str(member.server.bin_directory),
                "pgpass": str(directory / "pgpass"),
                "authentication": {"superuser": build_credentials("postgres"), "replication": build_credentials("rep")},
                "pg_hba": [f"host {database} all {HOST}/32 scram-sha-256" for database in ["all", "replication"]],
                "basebackup": [{"checkpoint": "fast"}, "no-sync"],
                "remove_data_directory_on_rewind_failure": True,
                "parameters": parameters | {"unix_socket_directories": str(directory)},
            },
        }

    def connect(self, database: str = "postgres", user: str = "postgres") -> Session:
        """Connects to the member that accepts writes."""
        conninfo = f"{self.host_list} hostaddr={','.join([HOST] * MEMBER_COUNT)} target_session_attrs=read-write"
        return Session.connect(
            conninfo, dbname=database, user=user, password=self.password, autocommit=True, connect_timeout=3
        )

    def call_api(self, member: Member, path: str, body: object = None) -> tuple[int, str]:
        """Returns the status and body of a GET request, or of a POST request if there is a `body`."""
        headers = {"Authorization": "Basic " + base64.b64encode(f"patroni:{self.password}".encode()).decode()}
        with contextlib.closing(HTTPConnection(HOST, member.api_port, timeout=30)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def find_healthy_primary(self) -> Member | None:
        """Returns the leader, if it accepts writes, both other members stream from it, and one can replace it."""
        with contextlib.suppress(OSError, HTTPException):
            for member in self.members:
                status, text = self.call_api(member, "/primary")
                primary = json.loads(text)
                states = [standby["state"] for standby in primary.get("replication", [])]
                if status != 200 or states != ["streaming"] * (MEMBER_COUNT - 1):
                    continue
                entries = json.loads(self.call_api(member, "/cluster")[1]).get("members", [])
                has_candidate = not self.synchronous or any(entry["role"] == "sync_standby" for entry in entries)
                timelines = [entry.get("timeline") for entry in entries]
                return member if has_candidate and timelines == [primary.get("timeline")] * MEMBER_COUNT else None
        return None

    def request_switchover(self, primary: Member) -> bool:
        """Returns whether it succeeded. Patroni chooses the candidate, and rejects the request if none is eligible."""
        return self.call_api(primary, "/switchover", {"leader": primary.name})[0] == 200
