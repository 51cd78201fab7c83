"""Looking into a store from outside, and what these tests ask of a conversation."""

import shutil
import sqlite3
from contextlib import closing, contextmanager
from itertools import pairwise

import psycopg
import zstandard

from proxy.simulator import call, thinking
from proxy.store.database import Database
from proxy.store.sqlite_file import FILE_NAME
from tests.support import eventually

NOW = {"x-compact": "now"}
CONTENT_TABLES = ("sessions", "pieces", "holdings", "turns", "compactions", "summaries", "passages")


class Store:
    def __init__(self, data_dir, url=None):
        self.data_dir, self.url = data_dir, url
        self.settings = {"data_dir": data_dir, "database_url": url}

    def open(self):
        return closing(Database(self.data_dir, self.url))

    def sql(self, statement):
        with self.connect() as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def count(self, table):
        return self.sql(f"SELECT count(*) FROM {table}")[0][0]

    def is_empty(self):
        return not any(map(self.count, CONTENT_TABLES))

    def text(self):
        """All that it holds of conversations."""
        pieces = [zstandard.decompress(body) for (body,) in self.sql("SELECT body FROM pieces")]
        return repr([pieces, self.sql("SELECT body FROM summaries"), self.sql("SELECT * FROM sessions")])


class Sqlite(Store):
    @property
    def file(self):
        return self.data_dir / FILE_NAME

    def connect(self):
        return closing(sqlite3.connect(self.file, isolation_level=None, timeout=30))

    def raw(self):
        return b"".join(path.read_bytes() for path in self.data_dir.glob(f"{FILE_NAME}*"))

    @contextmanager
    def locked(self):
        with self.connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def down(self):
        """A file where its folder was, as when a volume goes."""
        away = self.data_dir.rename(self.data_dir.with_name("away"))
        self.data_dir.touch()
        yield
        self.data_dir.unlink()
        away.rename(self.data_dir)

    def move_aside(self, *endings):
        for ending in endings:
            self.file.with_name(FILE_NAME + ending).rename(self.file.with_name(f"aside.db{ending}"))

    def delete(self):
        shutil.rmtree(self.data_dir)


class Postgres(Store):
    def __init__(self, data_dir, cluster):
        self.cluster, self.name = cluster, cluster.empty_database()
        super().__init__(data_dir, cluster.url(self.name))

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    @contextmanager
    def locked(self):
        with self.connect() as connection, connection.transaction():
            connection.execute("LOCK TABLE secrets, sessions, summaries IN EXCLUSIVE MODE")
            yield

    @contextmanager
    def down(self):
        self.cluster.stop()
        yield
        self.cluster.start()

    def delete(self):
        self.cluster.execute(f"DROP DATABASE {self.name} WITH (FORCE)")
        self.cluster.execute(f"CREATE DATABASE {self.name}")


def plain(value):
    """Without cache markers, which move on every turn."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items() if name != "cache_control"}
    return [plain(each) for each in value] if isinstance(value, list) else value


def extends(later, earlier):
    return plain(later)[: len(earlier)] == plain(earlier)


def only_grew(requests):
    return all(extends(later.messages, earlier.messages) for earlier, later in pairwise(requests))


def transcript(agent):
    return agent.proxy.read(f"/sessions/{agent.session}/transcript", agent.key)["messages"]


def is_whole(agent):
    """The transcript is the agent's history, up to the last reply."""
    history = agent.history if agent.history[-1]["role"] == "assistant" else agent.history[:-1]
    return transcript(agent) == history


def recall(agent):
    """A turn with a hidden round."""
    agent.turn([thinking(), call("recall_history", ref="m2")], [thinking(), call("read", path="after.py")])
    agent.answer("ok")


def erase(proxy, path, key):
    return proxy.http.delete(path, headers={"x-api-key": key})


def health(proxy):
    return proxy.http.get("/readyz").raise_for_status().json()["store"]


def recovered(proxy):
    return eventually(lambda: health(proxy) == "ok")


def flags(store):
    return ("--database-url", store.url) if store.url else ("--data-dir", store.data_dir)
