import json
from datetime import UTC, datetime

import pytest

from proxy.web.totals import start as start_of
from tests.cli.support import HOSTILE, cli, error, is_inert, report
from tests.store.support import NOW
from tests.support import ADMIN, MODEL

DAY = 86_400


def turns_by(proxy, by, key=ADMIN, **query):
    return [(row[by], row["turns"]) for row in proxy.read("/stats", key, by=by, **query)["data"]]


def about(savings):
    """A database adds in no fixed order, which can change the last digit."""
    return {name: value and pytest.approx(value, rel=1e-3) for name, value in savings.items()}


def claude_code(session):
    return {"user_id": json.dumps({"device_id": "ann", "account_uuid": "", "session_id": session})}


def test_one_person_is_one_row_and_a_tenant_sees_only_its_own(proxy):
    proxy.agent("One.", metadata=claude_code("first")).work(1)
    proxy.agent("Two.", metadata=claude_code("second")).work(2)
    proxy.agent("Three.").work(1)
    proxy.agent("Four.", key="other-key", metadata={"user_id": "bob"}, model="claude-opus-5-5").work(2)

    assert turns_by(proxy, "user") == [("ann", 3), ("bob", 2), (None, 1)]
    assert turns_by(proxy, "model") == [(MODEL, 4), ("claude-opus-5-5", 2)]
    assert turns_by(proxy, "user", "other-key") == [("bob", 2)]
    (_, four), (other, two) = turns_by(proxy, "tenant")
    assert (four, two) == (4, 2) and turns_by(proxy, "user", tenant=other) == [("bob", 2)]
    assert proxy.get("/stats", by="user", tenant=other).status_code == 404

    rows, whole = proxy.read("/stats", ADMIN, by="user")["data"], proxy.read("/stats", ADMIN)
    assert rows[0]["sessions"] == 2 and "day" not in rows[0] and rows[0]["savings"]["estimate"]
    assert sum(row["savings"]["cost_usd"] for row in rows) == pytest.approx(whole["savings"]["cost_usd"], abs=1e-5)


def test_days_end_at_midnight_in_utc_and_since_counts_turns(proxy, clock):
    clock.advance(datetime(2040, 3, 1, 23, 50, tzinfo=UTC).timestamp() - clock())
    agent = proxy.agent()
    agent.work(2, 9_000)
    agent.work(1, headers=NOW)
    clock.advance(1200)
    agent.work(1)

    assert turns_by(proxy, "day") == [("2040-03-01", 3), ("2040-03-02", 1)]
    assert turns_by(proxy, "day", since="15m") == [("2040-03-02", 1)]
    whole, recent = proxy.read("/stats"), proxy.read("/stats", since="2040-03-02")
    assert (whole["turns"], whole["compactions"]["total"]) == (4, 1)
    assert (recent["turns"], recent["sessions"], recent["compactions"]["total"]) == (1, 1, 0)
    assert proxy.read("/stats", since="2041-01-01")["turns"] == 0


@pytest.mark.parametrize(
    ("since", "seconds"),
    [("2w", 86 * DAY), ("12h", 99.5 * DAY), ("1970-01-03", 2 * DAY), ("1970-01-03T06:00+06:00", 2 * DAY)],
)
def test_since_is_a_span_a_date_or_a_time(since, seconds):
    assert start_of(since, now=100 * DAY) == seconds


def test_a_bad_group_or_time_is_refused_by_name(start, tmp_path):
    proxy = start()
    for name in ("by", "since"):
        response = proxy.get("/stats", **{name: "lately"})
        assert response.status_code == 400 and f"{name}: " in response.json()["error"]["message"]
    assert "7d" in error("stats", "--since", "lately", "--data-dir", tmp_path, status=2)


def test_shadow_savings_are_never_added_to_real_ones(start_on_store):
    real, shadow = start_on_store(), start_on_store(shadow=True)
    supposed = shadow.agent("Paint the shed.", metadata={"user_id": "bob"})
    supposed.work(8, chars=6000)
    alone = real.read("/stats")
    assert alone["savings"]["saved"] == 0 and alone["shadow_savings"]["shadow"] and alone["shadow_savings"]["saved"]

    agent = real.agent(metadata={"user_id": "ann"})
    agent.work(2)
    paid, both = real.read(f"/sessions/{agent.session}")["savings"], real.read("/stats")
    assert (both["savings"], both["shadow_savings"]) == (about(paid), about(alone["shadow_savings"])) and not paid[
        "shadow"
    ]
    bob, ann = real.read("/stats", by="user")["data"]
    assert (bob["savings"]["direct_cost"], bob["shadow_savings"]) == (0, about(alone["shadow_savings"]))
    assert (ann["savings"], ann["shadow_savings"]) == (about(paid), None)

    supposed.proxy = real
    supposed.work(1)
    mixed = real.read(f"/sessions/{supposed.session}")
    last = real.read(f"/sessions/{supposed.session}/turns")["data"][-1]
    assert (mixed["savings"], mixed["shadow_savings"]) == (last["savings"], about(alone["shadow_savings"]))


def test_beside_an_unknown_price_the_dollars_of_the_rest_are_given_apart(proxy):
    proxy.agent().work(2)
    proxy.agent("Paint the shed.", model="house-model").turn("Done.")
    whole, (known, unknown) = proxy.read("/stats"), proxy.read("/stats", by="model")["data"]
    assert (whole["savings"]["cost_usd"], whole["unpriced_turns"]) == (None, 1)
    assert known["savings"]["cost_usd"] > 0 and unknown["savings"]["cost_usd"] is None
    assert whole["savings"]["priced"]["cost_usd"] == known["savings"]["cost_usd"]
    assert known["savings"]["priced"] is unknown["savings"]["priced"] is None


def test_the_command_prints_what_the_route_answers(start):
    proxy, shadow = start(), start(shadow=True)
    proxy.agent(metadata={"user_id": HOSTILE}).work(2)
    shadow.agent("Paint the shed.", metadata={"user_id": "bob"}).work(1)
    at = "--data-dir", proxy.settings.data_dir
    assert report("stats", *at) == proxy.read("/stats", ADMIN)
    assert report("stats", "--by", "user", "--since", "1d", *at) == proxy.read("/stats", ADMIN, by="user")

    printed = cli("stats", "--by", "user", *at).stdout
    real, supposed = printed.split("shadow turns")
    assert is_inert(printed) and "[bold red]loud" in real and "bob" in supposed and "bob" not in real
    assert "No turn" in cli("stats", "--since", "2999-01-01", *at).stdout
