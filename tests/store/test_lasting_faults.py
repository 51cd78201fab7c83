"""A fault that lasts neither fills the store nor ends the work that is done in the background."""

import pytest

from proxy.relay import housekeeping, recorder
from proxy.simulator import Refusal
from tests.support import eventually


@pytest.mark.parametrize(("chars", "stored"), [(10, 4), (60_000, 2)])
def test_a_key_stores_only_so_much_between_two_answers(start, sqlite, sim, monkeypatch, chars, stored):
    monkeypatch.setattr(recorder, "ALLOWANCE_BYTES", 100_000)
    monkeypatch.setattr(recorder, "LEAST_TURN_BYTES", 25_000)
    agent = start(budget_tokens=150_000, add_cache_markers=False).agent(thinking=None)

    def fail():
        agent.history += [{"role": "assistant", "content": "Yes?"}, {"role": "user", "content": "x" * chars}]
        sim.script(Refusal(400, "Your credit balance is too low."))
        assert agent.send().status_code == 400

    agent.work(1)
    for _ in range(6):
        fail()
    assert sqlite.count("turns") == 1 + stored
    agent.work(1)
    fail()
    assert sqlite.count("turns") == 3 + stored


@pytest.mark.parametrize(("pause", "work"), [("RETENTION_SECONDS", "retain"), ("PAUSE_SECONDS", "_step_through")])
def test_a_loop_logs_an_unexpected_fault_and_goes_on(start, monkeypatch, caplog, pause, work):
    tries = []

    def fail(*_):
        tries.append(True)
        raise KeyError("quince")

    monkeypatch.setattr(housekeeping, pause, 0.01)
    monkeypatch.setattr(housekeeping, work, fail)
    start()
    eventually(lambda: len(tries) > 1)
    assert "KeyError" in caplog.text
