"""Multiple writable servers, and a connection pooler."""

import itertools
import subprocess

import psycopg
import pytest

from harness import are_distinct, is_increasing, wait_until
from harness.cluster import SERVER_USER_OPTIONS, VERSION
from harness.leases import build_lease_settings, create_registry
from harness.manual import read_example


@pytest.mark.parametrize("leased", [False, pytest.param(True, marks=pytest.mark.skipif(VERSION < 16, reason="origin"))])
def test_three_servers_replicate_rows_without_duplicate_ids(cluster_factory, pool, leased):
    lease_settings = build_lease_settings(create_registry(cluster_factory)) if leased else {}
    servers = {
        n: cluster_factory.create_server({"wal_level": "logical", "pg_snowflake.machine": n} | lease_settings)
        for n in (1, 2, 3)
    }
    publish = read_example("leased-mesh-publish") if leased else read_example("mesh-publish")
    subscribe = read_example("leased-mesh-subscribe") if leased else read_example("mesh-subscribe")
    for machine, server in servers.items():
        server.psql(f"\\set machine {machine}\n" + publish)
    for local, peer in itertools.permutations(servers, 2):
        conninfo = f"host={servers[peer].base_directory} user=postgres"
        variables = f"\\set name from_{peer}_to_{local}\n\\set peer '{conninfo}'\n"
        servers[local].psql(variables + subscribe)

    def insert_rows(server):
        db = server.connect()
        insert = "INSERT INTO notes SELECT FROM generate_series(1, 500) RETURNING id"
        return [id for _ in range(20) for id in db.fetch_column(insert)]

    ids_by_server = list(pool.map(insert_rows, servers.values()))
    assert are_distinct(*ids_by_server)
    for db in (server.connect() for server in servers.values()):
        wait_until(lambda db=db: db.fetch_value("SELECT count(*) FROM notes") == 30_000)
        assert db.fetch_column("SELECT id FROM notes ORDER BY id") == sorted(itertools.chain(*ids_by_server))
    assert not any("duplicate key" in server.read_log() for server in servers.values())


def test_table_sharded_over_postgres_fdw_is_balanced_and_pruned(cluster_factory):
    coordinator, *shards = (cluster_factory.create_server({"pg_snowflake.machine": machine}) for machine in (1, 2, 3))
    for shard in shards:
        shard.psql(read_example("shard"))
    hosts = "".join(f"\\set host{index} '{shard.base_directory}'\n" for index, shard in enumerate(shards))
    coordinator.psql(hosts + read_example("coordinator"))

    db = coordinator.connect()
    ids = db.fetch_column("INSERT INTO orders (total) SELECT generate_series(1, 4000) RETURNING id")
    assert is_increasing(ids) and db.fetch_column("SELECT id FROM orders ORDER BY id") == ids
    assert all(1800 < shard.connect().fetch_value("SELECT count(*) FROM orders") < 2200 for shard in shards)
    assert str(db.fetch_rows(f"EXPLAIN SELECT * FROM orders WHERE id = {ids[0]}")).count("Foreign Scan") == 1


@pytest.fixture
def connect_to_pooler(cluster_factory):
    """Returns a function that connects through PgBouncer, which has two server connections in transaction mode."""
    server = cluster_factory.create_server()
    directory = server.base_directory
    (directory / "users").write_text('"postgres" ""\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host={directory}\n[pgbouncer]\nunix_socket_dir = {directory}\n"
        "listen_port = 6432\nauth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 2\n"
    )

    def try_connect():
        try:
            return server.connect(port=6432)
        except psycopg.OperationalError:
            return None

    with subprocess.Popen(["pgbouncer", "--quiet", "pgbouncer.ini"], cwd=directory, **SERVER_USER_OPTIONS) as pooler:
        yield lambda: wait_until(try_connect)
        pooler.kill()


def test_ids_and_snowflake_last_work_through_pgbouncer_in_transaction_mode(pool, connect_to_pooler):
    def run_client(db):
        ids, backend_pids = [], set()
        for _ in range(150):
            with db.transaction():
                ids.append(db.fetch_value("SELECT snowflake_next()"))
                last_id, backend_pid = db.fetch_row("SELECT snowflake_last(), pg_backend_pid()")
            assert last_id == ids[-1]
            backend_pids.add(backend_pid)
        return ids, backend_pids

    ids_by_client, backend_pids = zip(*pool.map(run_client, [connect_to_pooler() for _ in range(8)]), strict=True)
    assert all(map(is_increasing, ids_by_client)) and are_distinct(*ids_by_client)
    assert len(set().union(*backend_pids)) == 2
