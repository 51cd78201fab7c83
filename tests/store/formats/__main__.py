import gzip
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.simulator import Simulator, call, serving, thinking
from proxy.store import FORMAT
from tests.store.formats import FOLDER, SESSION
from tests.store.support import NOW, Sqlite, recall
from tests.support import Clock, Proxy

with TemporaryDirectory() as folder, serving(sim := Simulator()) as upstream:
    store = Sqlite(Path(folder))
    with Proxy(sim, Clock(), store.settings | {"upstream": upstream, "budget_tokens": 8_000}) as proxy:
        agent = proxy.agent()
        agent.work(1, headers={"x-compact-session": SESSION})
        agent.work_until_compacted()
        agent.work(1, headers=NOW)
        recall(agent)
        # It ends on a recall beside the client's own call, whose result the proxy still owes.
        agent.turn([thinking(), call("recall_history", ref="m4"), call("read", path="last.py")])
        agent.answer("ok")
        proxy.read("/search", q="build")  # so that the index, whose hashes are part of the format, is in the file
    conversation = {"history": agent.history, "fields": agent.fields, "last_request": sim.turns[-1].body}
    for ending, content in (("db", store.file.read_bytes()), ("json", json.dumps(conversation).encode())):
        (FOLDER / f"{FORMAT}.{ending}.gz").write_bytes(gzip.compress(content, mtime=0))
