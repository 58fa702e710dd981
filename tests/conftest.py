import contextlib
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import ClusterFactory, wait_until
from harness.leases import UniquenessChecker
from harness.portable import build_script, create_hosted_server, create_portable_database
from harness.projects import Project

DATABASE_NUMBERS = itertools.count()


@pytest.fixture
def cluster_factory(pool):
    """Creates private servers, for tests that crash or reconfigure them."""
    with ClusterFactory() as cluster_factory:
        yield cluster_factory


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture(scope="session")
def server():
    """A server that tests share, with the unprivileged roles alice and bob."""
    with ClusterFactory() as cluster_factory:
        server = cluster_factory.create_server()
        server.psql("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
        yield server


@pytest.fixture
def db(server):
    """A connection to a new database, as its owner alice, who is not a superuser."""
    session = server.create_database(f"test_{next(DATABASE_NUMBERS)}", owner="alice")
    name = session.info.dbname
    yield session
    while server.sessions:
        server.sessions.pop().close()
    server.psql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def portable_script(tmp_path_factory):
    return build_script(tmp_path_factory.mktemp("portable"))


@pytest.fixture(scope="session")
def hosted_server():
    """Like `server`, but without the extension, and with a clock that tests can set."""
    with ClusterFactory() as cluster_factory:
        server = create_hosted_server(cluster_factory)
        server.psql("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
        yield server


@pytest.fixture
def portable_db(hosted_server, portable_script):
    """Like `db`, but on `hosted_server`, where alice has run the portable script."""
    name = f"test_{next(DATABASE_NUMBERS)}"
    yield create_portable_database(hosted_server, name, portable_script, owner="alice")
    hosted_server.set_clock(0)
    while hosted_server.sessions:
        hosted_server.sessions.pop().close()
    hosted_server.psql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def connect(server, db):
    """Returns a function that opens another connection to the database of `db`."""
    return lambda user="alice", **options: server.connect(db.info.dbname, user, **options)


@pytest.fixture
def restore(server, db):
    """Returns a function that dumps the database of `db` and restores it as alice, and connects to the copy."""

    def restore_dump():
        name = db.info.dbname
        server.psql(f"CREATE DATABASE {name}_copy OWNER alice")
        server.psql(server.run_program("pg_dump", "--username=alice", name), f"{name}_copy", "alice")
        return server.connect(f"{name}_copy", "alice")

    return restore_dump


@pytest.fixture
def schema(server, db):
    """Returns a function that dumps the schema of the database of `db`."""

    def dump_schema():
        return re.sub(r"(?m)^\\(un)?restrict .*", "", server.run_program("pg_dump", "--schema-only", db.info.dbname))

    return dump_schema


@pytest.fixture
def traffic(connect, pool):
    """Returns a context manager that runs each statement in a loop, in its own client. Raises their errors on exit."""

    @contextlib.contextmanager
    def run_traffic(*statements):
        stop_event, completed = threading.Event(), []

        def run_client(session, statement):
            while not stop_event.is_set():
                session.run(statement)
                completed.append(statement)

        def wait_for_progress():
            target_count = len(completed) + 50
            wait_until(lambda: len(completed) > target_count or any(client.done() for client in clients))

        clients = [pool.submit(run_client, connect(), statement) for statement in statements]
        try:
            wait_for_progress()
            yield wait_for_progress
            wait_for_progress()
        finally:
            stop_event.set()
        for client in clients:
            client.result()

    return run_traffic


@pytest.fixture
def id_checker():
    """Records IDs during a test, and checks their order and uniqueness after it."""
    id_checker = UniquenessChecker()
    yield id_checker
    id_checker.check_ids()


@pytest.fixture
def create_project(cluster_factory, tmp_path):
    return lambda path: Project(cluster_factory.create_server({"log_statement": "mod"}), tmp_path, path)
