"""PostgreSQL behind PgBouncer in transaction mode, where clients take turns on one connection."""

import os
import shutil
import subprocess

import psycopg
import pytest

from tests.cli.support import cli
from tests.support import eventually, metric

CONFIG = """
[databases]
* = host={folder} port=5432
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 6432
auth_type = trust
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = 1
"""


@pytest.fixture
def pooled(postgres, cluster):
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    (cluster.folder / "users").write_text('"test" ""\n')
    (config := cluster.folder / "pgbouncer.ini").write_text(CONFIG.format(folder=cluster.folder))
    with subprocess.Popen([program, "--quiet", config], user=cluster.user, env={}) as pooler:
        try:
            eventually((cluster.folder / ".s.PGSQL.6432").exists)
            yield postgres.url.replace("5432", "6432")
        finally:
            pooler.kill()
            (cluster.folder / ".s.PGSQL.6432").unlink(missing_ok=True)


def test_every_turn_is_stored_and_nothing_is_left_set(pooled, postgres, start):
    replicas = [start(database_url=pooled) for _ in range(2)]
    agent = replicas[0].agent()
    for agent.proxy in replicas * 15:
        agent.work(1)
    assert "view" in cli("status", "--database-url", pooled, input="").stdout

    assert (postgres.count("turns"), postgres.count("sessions")) == (30, 1)
    assert postgres.count("compactions")
    assert [metric(each, "store_errors_total") for each in replicas] == [0, 0]
    with psycopg.connect(pooled) as other:
        assert [other.execute(f"SHOW {name}_timeout").fetchone() for name in ("lock", "statement")] == [("0",)] * 2
