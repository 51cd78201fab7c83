"""What the routes tell a reader beside the messages: whose they are, who spoke, and what became of them."""

import re
from urllib.parse import unquote

from proxy.simulator import call, text, user
from tests.support import ADMIN


async def view_of(agent, **query):
    return await agent.proxy.read(f"/sessions/{agent.session}/view", **query)


async def test_the_owner_is_readable_and_names_the_download(proxy):
    uuid = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
    for key, name in (("one", 'Zoë "Z"\r\n/..'), ("two", uuid)):
        await proxy.agent(key=key, metadata={"user_id": name}).turn("Done.", headers={"x-compact-session": "ci"})
    hashed, named = (await proxy.read("/sessions", ADMIN))["data"]

    assert (hashed["owner"], hashed["users"]) == (f"{uuid} ({hashed['tenant'][:12]})", [uuid])
    assert named["owner"] == f'Zoë "Z" /.. ({named["tenant"][:12]})'
    answer = await proxy.get("/sessions/ci/transcript", ADMIN, tenant=named["tenant"], format="markdown")
    disposition = unquote(answer.headers["content-disposition"])
    assert disposition == f"inline; filename*=UTF-8''ci_Zoë-Z-..-{named['tenant'][:12]}.md"


async def test_speech_tells_a_persons_words_from_the_reminder_before_them(proxy):
    agent = proxy.agent()
    await agent.turn("Done.")
    agent.history.append(user(text("<system-reminder>\nIt is late.\n</system-reminder>\nNow test it.")))
    await agent.turn("Tested.")
    heard = [
        {"speaker": "harness", "label": "system reminder", "text": "It is late."},
        {"speaker": "person", "label": None, "text": "Now test it."},
    ]

    transcript = await proxy.read(f"/sessions/{agent.session}/transcript", speech=True, start=1)
    assert transcript["speech"] == (await view_of(agent, speech=True))["speech"] == {"2": {"0": heard}}


async def test_a_title_has_no_tags(proxy):
    command = "<command-message>review is running…</command-message>\n<command-name>/review</command-name>\n"
    agent = proxy.agent()
    agent.history = [user(text(f"{command}<command-args>12</command-args>"), text("# Review\n\nRead the change."))]
    await agent.turn("Done.")
    assert (await proxy.read(f"/sessions/{agent.session}"))["title"] == "/review 12"


async def test_only_what_the_client_never_got_is_hidden(compacted):
    await compacted.turn([call("recall_history", ref="m4")], [call("read", path="a.py")])
    compacted.answer("a")
    await compacted.turn([call("recall_history", ref="m6"), call("read", path="b.py")])
    compacted.answer("b")
    await compacted.turn([call("recall_history", ref="m8")], "The answer.")
    compacted.say("Thanks.")
    await compacted.turn("Bye.")

    assert [(each["origin"], each["hidden_blocks"]) for each in (await view_of(compacted))["sources"][-10:]] == [
        *[("hidden", [0]), ("hidden", [0]), ("history", []), ("history", [])],
        *[("history", [0]), ("history", [0])],
        *[("hidden", [0]), ("hidden", [0]), ("history", []), ("history", [])],
    ]


async def test_the_count_of_archived_messages_is_the_carry_overs(compacted):
    for headers in ({}, {"x-compact": "now"}):
        await compacted.work(1, headers=headers)
        view = await view_of(compacted)
        count, first, last = re.search(r"\[(\d+) messages archived at (m\d+)–(m\d+)", str(view["messages"])).groups()
        assert view["archived"] == {"count": int(count), "first": first, "last": last}
    assert (await view_of(compacted, turn=1))["archived"] is None


async def test_what_is_left_of_an_archived_message(proxy):
    agent = proxy.agent()
    agent.work_directly(3)
    await agent.turn([call("bash", command="git push origin main")])
    agent.answer("pushed")
    await agent.turn("It is pushed.")
    agent.say("Never push again.\nRead the rest.")
    await agent.work_until_compacted()

    view = await view_of(agent)
    assert "git push origin main" in view["left"]["m7"][0]
    assert view["left"]["m10"][0].endswith("Never push again.\nRead the rest.")
    assert "messages archived" not in str(view["left"])


async def test_the_etag_follows_a_request_to_compact(proxy, agent):
    path = f"/sessions/{agent.session}"
    before = await proxy.get(path)
    await proxy.http.post(f"{path}/compact", headers={"x-api-key": ADMIN})
    after = await proxy.get(path)

    assert (before.json()["compact_requested"], after.json()["compact_requested"]) == (False, True)
    assert before.headers["etag"] != after.headers["etag"]
