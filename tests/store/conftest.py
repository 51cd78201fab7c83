"""A test that takes `store` or `proxy` runs on both databases. One that takes `sqlite` or `postgres`, on that alone."""

from functools import partial
from itertools import count

import pytest

from tests.processes import Process
from tests.store.postgres import Cluster, binaries
from tests.store.support import Postgres, Sqlite


@pytest.fixture(scope="session")
def cluster():
    if not (found := binaries()):
        pytest.skip("PostgreSQL is not installed: initdb is not on PATH, by pg_config or in /usr/lib/postgresql")
    with Cluster(found) as running:
        yield running


@pytest.fixture
def sqlite(tmp_path):
    return Sqlite(tmp_path / "data")


@pytest.fixture
def postgres(tmp_path, cluster):
    return Postgres(tmp_path / "data", cluster)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start_on_store(start, store):
    return partial(start, **store.settings)


@pytest.fixture
def proxy(start_on_store):
    return start_on_store()


@pytest.fixture
def launch(sim, upstream, stack, tmp_path):
    logs = (tmp_path / f"serve-{number}.log" for number in count())

    def launch(store, **given):
        settings = {"upstream": upstream, "budget_tokens": 8_000} | store.settings | given
        return stack.enter_context(Process(sim, next(logs), settings))

    return launch
