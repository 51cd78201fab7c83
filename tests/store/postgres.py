"""A PostgreSQL cluster of the tests' own, on a socket in its folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

DATABASE = "proxy_under_test"


def binaries():
    """The server's folder: on PATH, where pg_config says, or where Debian puts it."""
    folders = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    if shutil.which("pg_config"):
        folders.append(Path(subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout.strip()))
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return next((folder for folder in folders if (folder / "initdb").exists()), None)


class Cluster:
    def __init__(self, binaries):
        self.binaries, self.running = binaries, False
        self.user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root

    def __enter__(self):
        # Not pytest's folder: another user cannot enter it, and its path is too long for a socket.
        self.folder = Path(tempfile.mkdtemp(prefix="pg-", dir="/tmp"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        self.start()
        self.execute(f"CREATE DATABASE {DATABASE}")
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        if not self.running:
            options = f"-c listen_addresses= -c unix_socket_directories={self.folder} -c fsync=off"
            self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")
            self.running = True

    def stop(self):
        """As in a crash."""
        if self.running:
            self._run("pg_ctl", "stop", "--wait", "--mode=immediate")
            self.running = False

    def empty_database(self):
        """Always the same one: a new one is hundreds of files, to be copied now and removed at the end."""
        self.start()
        self.disconnect(DATABASE)
        self.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public", DATABASE)
        return DATABASE

    def disconnect(self, name):
        self.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")

    def url(self, name):
        return f"postgresql://test:pg-password@/{name}?host={self.folder}&port=5432"

    def execute(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    def _run(self, program, *arguments):
        command = [self.binaries / program, f"--pgdata={self.folder / 'data'}", *arguments]
        done = subprocess.run(command, user=self.user, cwd=self.folder, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
