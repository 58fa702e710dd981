"""The example lease holders. `id_checker` compares all IDs that any of them returned."""

import contextlib
import itertools
import json
import subprocess
import sys
import time

import numpy as np
import pytest

from harness import wait_until
from harness.leases import build_lease_settings, create_registry, suspend_server
from harness.manual import ROOT

LANGUAGES = ["python", "node"]
HOLDER_VARIABLES = {"PGUSER": "holder", "PGDATABASE": "postgres"}
HELD_NODES = "SELECT machine FROM pgsnowflake.snowflake_leases WHERE pool = 'pods' AND held ORDER BY machine"

# Forks while another thread holds the lock. The first child only closes its copy; the others generate IDs.
FORKING_PROGRAM = """
import ctypes, os, signal, sys, threading
from holder import Ids

def write_ids(name):
    with open(name + ".json", "w") as file:
        print([ids.next() for _ in range(10_000)], file=file)

ids = Ids("pods")
write_ids("before")
is_locked, may_unlock = threading.Event(), threading.Event()

def hold_lock():
    with ids.get_holder().lock:
        is_locked.set()
        may_unlock.wait()

threading.Thread(target=hold_lock, daemon=True).start()
is_locked.wait()
parent_pid, child_pids = os.getpid(), []
for name in ["idle", "python_fork", "c_fork", "reused_pid"]:
    if pid := (ctypes.PyDLL(None).fork if name == "c_fork" else os.fork)():
        child_pids.append(pid)
        continue
    signal.alarm(20)
    if name == "reused_pid":
        os.getpid = lambda: parent_pid
    if name != "idle":
        write_ids(name)
    if name in ("idle", "python_fork"):
        ids.close()
    os._exit(0)
statuses = [os.waitpid(pid, 0)[1] for pid in child_pids]
may_unlock.set()
write_ids("after")
sys.exit(any(statuses))
"""


@pytest.fixture
def start_application():
    """Returns a function that starts the example lease holder for a language, as a subprocess."""
    programs = {
        "python": [sys.executable, ROOT / "examples/lease/holder.py"],
        "node": ["node", ROOT / "examples/node/holder.js"],
    }
    with contextlib.ExitStack() as exit_stack:

        def start_application(language, registry, lease_seconds, **variables):
            env = registry.env | HOLDER_VARIABLES | variables
            command = [*programs[language], "pods", str(lease_seconds)]
            process = subprocess.Popen(command, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            exit_stack.enter_context(process)
            exit_stack.callback(process.kill)
            return process

        yield start_application


def request_ids(id_checker, process, count=5000):
    """Requests `count` IDs from a lease holder's `process`. Returns the last, or None if its lease has expired."""
    print(count, file=process.stdin, flush=True)
    response = process.stdout.readline()
    if response != "the lease has expired\n":
        return int(id_checker.record_ids(process, np.array(response.split(), np.int64))[count - 1])


def test_forty_applications_and_two_servers_lease_distinct_nodes(cluster_factory, pool, id_checker, start_application):
    registry = create_registry(cluster_factory)
    registry.psql("SELECT snowflake_add_nodes('pods', datacenter, 0, 31) FROM generate_series(2, 3) AS datacenter")
    sessions = [cluster_factory.create_server(build_lease_settings(registry)).connect() for _ in range(2)]
    processes = []
    for language in itertools.islice(itertools.cycle(LANGUAGES), 40):
        processes.append(start_application(language, registry, 60))
        request_ids(id_checker, processes[-1], 1)
    for _ in range(3):
        futures = [pool.submit(id_checker.generate_ids, db) for db in sessions]
        last_ids = list(pool.map(lambda process: request_ids(id_checker, process), processes))
        # On a busy machine, a server's short lease can expire, and it then gets another node of its pool.
        assert [datacenter for datacenter, _ in {future.result() for future in futures}] == [1, 1]

    db = registry.connect()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 40
    node_count_query = """
        SELECT count(DISTINCT (datacenter, machine)) FROM unnest(%s::bigint[]) AS id, snowflake_decode(id)
        JOIN pgsnowflake.snowflake_leases USING (datacenter, machine)
        WHERE pool = 'pods' AND created_at >= starts AND created_at + '1 ms' = ends"""
    assert db.fetch_value(node_count_query, last_ids) == 40


@pytest.mark.parametrize("language", LANGUAGES)
def test_application_renews_stops_at_expiry_and_leases_again(cluster_factory, id_checker, start_application, language):
    registry = create_registry(cluster_factory, clock=2)
    registry.psql("SELECT snowflake_add_nodes('pods', 2, 0, 1)")
    db, process = registry.connect(), start_application(language, registry, 2)
    first_id = request_ids(id_checker, process, 1)
    lease_query = "SELECT starts, ends FROM pgsnowflake.snowflake_leases WHERE (datacenter, machine) = (2, 0)"
    lease_start, lease_end = db.fetch_row(lease_query)
    assert db.fetch_value("SELECT snowflake_time(%s)", first_id) == lease_start
    wait_until(lambda: db.fetch_value("SELECT snowflake_time(%s)", request_ids(id_checker, process, 10)) > lease_end)

    registry.stop()
    wait_until(lambda: request_ids(id_checker, process, 10) is None)
    registry.start()
    db = registry.connect()
    last_id = int(id_checker.ids_by_source[process][-1][-1])
    assert db.fetch_value("SELECT snowflake_time(%s)", last_id) < db.fetch_row(lease_query)[1]
    new_id = wait_until(lambda: request_ids(id_checker, process))
    assert db.fetch_value("SELECT snowflake_machine(%s)", new_id) == 1


def test_forked_child_leases_its_own_node_and_does_not_release_its_parents(cluster_factory, id_checker, tmp_path):
    registry = create_registry(cluster_factory)
    registry.psql("SELECT snowflake_add_nodes('pods', 2, 0, 31)")
    env = registry.env | HOLDER_VARIABLES | {"PYTHONPATH": str(ROOT / "examples/lease")}
    command = [sys.executable, "-B", "-W", "ignore::DeprecationWarning", "-c", FORKING_PROGRAM]
    subprocess.run(command, env=env, cwd=tmp_path, check=True)
    machines = {}
    for file in tmp_path.glob("*.json"):
        ids = id_checker.record_ids(file, np.array(json.loads(file.read_text())))
        (machines[file.stem],) = set((ids >> 12 & 31).tolist())
    assert machines.pop("before") == machines["after"]
    assert sorted(machines.values()) == [0, 1, 2, 3]
    del machines["python_fork"]
    assert registry.connect().fetch_column(HELD_NODES) == sorted(machines.values())


def test_applications_find_the_primary_in_a_host_list_and_follow_a_failover(
    cluster_factory, id_checker, start_application
):
    primary = create_registry(cluster_factory)
    primary.psql("SELECT snowflake_add_nodes('pods', 2, 0, 31, '2 s')")
    standby, stopped = cluster_factory.create_standby(primary), cluster_factory.create_empty()
    hosts = ",".join(str(server.base_directory) for server in [stopped, standby, primary])
    processes = [start_application(language, primary, 2, PGHOST=hosts, PGPORT="1,5432,5432") for language in LANGUAGES]
    assert all(request_ids(id_checker, process) for process in processes)

    primary.stop()
    standby.promote()
    # No lease from the old primary covers this ID.
    min_id = standby.connect().fetch_value("SELECT snowflake_min(now() + '2 s')")
    for process in processes:
        wait_until(lambda process=process: (request_ids(id_checker, process, 1) or 0) > min_id, seconds=20)


def test_applications_skip_a_host_that_does_not_respond(server, cluster_factory, pool, id_checker, start_application):
    registry = create_registry(cluster_factory)
    registry.psql("SELECT snowflake_add_nodes('pods', 2, 0, 31)")
    hosts = f"{server.base_directory},{registry.base_directory}"
    with suspend_server(server):
        processes = [start_application(language, registry, 60, PGHOST=hosts) for language in LANGUAGES]
        assert all(pool.map(lambda process: request_ids(id_checker, process), processes))


def test_applications_retry_a_timeout_and_renew_a_shorter_lease_than_requested(
    cluster_factory, id_checker, start_application
):
    # The registry's clock is ahead, so its leases expire earlier than an application's clock suggests.
    registry = create_registry(cluster_factory, clock=60)
    # It grants only 2 s. The first and third lease fail with 57014, as do the first three renewals of each node.
    registry.psql("""
        SELECT snowflake_add_nodes('pods', 2, 0, 31);
        CREATE SEQUENCE leases; CREATE SEQUENCE renewals_0; CREATE SEQUENCE renewals_1;
        CREATE FUNCTION inject_timeout() RETURNS trigger SECURITY DEFINER LANGUAGE plpgsql AS $$
        BEGIN
            IF (CASE WHEN NEW.token_hash = OLD.token_hash THEN nextval('public.renewals_' || NEW.machine) <= 3
                     ELSE nextval('public.leases') IN (1, 3) END) THEN
                RAISE query_canceled;
            END IF;
            NEW.ends := NEW.changed + '2 s';
            RETURN NEW;
        END $$;
        CREATE TRIGGER inject_timeout BEFORE UPDATE ON pgsnowflake.snowflake_nodes FOR EACH ROW
            WHEN (NEW.token_hash IS NOT NULL) EXECUTE FUNCTION inject_timeout()""")
    processes = []
    for language in LANGUAGES:
        processes.append(start_application(language, registry, 600))
        assert request_ids(id_checker, processes[-1])
    time.sleep(2.5)
    assert [request_ids(id_checker, process) >> 12 & 31 for process in processes] == [0, 1]
    db = registry.connect()
    assert db.fetch_column(HELD_NODES) == [0, 1]
    assert db.fetch_value("SELECT last_value FROM leases") == 4
