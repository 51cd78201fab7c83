import gzip
import json

import pytest

from proxy.store.schema import REVISION
from tests.store.formats import FOLDER, SESSION
from tests.store.support import extends, plain
from tests.support import flat


@pytest.mark.parametrize("revision", [f"{number:04}" for number in range(1, int(REVISION) + 1)])
def test_a_stored_format_opens_whole_and_goes_on_with_the_same_view(sqlite, start, sim, revision):
    database, conversation = (gzip.decompress((FOLDER / f"{revision}.{end}.gz").read_bytes()) for end in ("db", "json"))
    history, fields, last = (json.loads(conversation)[name] for name in ("history", "fields", "last_request"))
    sqlite.data_dir.mkdir()
    sqlite.file.write_bytes(database)
    proxy, path = start(retention_days=0), f"/sessions/{SESSION}"

    assert proxy.read(f"{path}/transcript")["messages"] == history[:-1]
    assert [row["trigger"] for row in proxy.read(f"{path}/compactions")["data"]] == ["auto", "manual"]
    views = [proxy.read(f"{path}/view", turn=row["id"]) for row in proxy.read(f"{path}/turns")["data"]]
    assert len(views) == len(history) // 2
    assert views[-1]["summary"] and views[-1]["messages"] == plain(last["messages"])

    agent = proxy.agent(**fields)
    agent.history = history
    agent.turn("Done.")
    [sent] = sim.turns
    assert extends(sent.messages, last["messages"]) and sent.body["tools"] == last["tools"]
    assert "recall_history" in flat(sent.messages[-2]) and len(sent.messages[-1]["content"]) == 2
    assert agent.session == SESSION and not agent.stages
