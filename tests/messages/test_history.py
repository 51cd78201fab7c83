"""What is remembered of earlier requests never changes what a history is."""

import hashlib
import random

import msgspec
import pytest

from proxy.messages.codec import canonical, digest, encode
from proxy.messages.errors import ApiError
from proxy.messages.history import History
from proxy.messages.message import Message
from proxy.simulator import assistant, text, user


@pytest.mark.parametrize("seed", range(5))
def test_links_and_traits_hold_through_growth_forks_edits_and_moving_markers(seed):
    chance, said = random.Random(seed), [str(number) for number in range(64)]
    for _ in range(60):
        said += chance.choices(["a", "bb bb bb"], k=chance.randint(1, 5))
        if chance.random() < 0.1:
            said = said[: chance.randint(1, len(said))]
        if chance.random() < 0.1:
            said[chance.randrange(len(said))] += " edited"
        tenant, marked = chance.choice(["one", "another"]), chance.randrange(max(0, len(said) - 4), len(said))
        link, links, raws = digest(tenant.encode()), [], []
        for at, words in enumerate(said):
            speaker, marker = assistant if at % 2 else user, {"cache_control": {"type": "ephemeral"}}
            links.append(link := digest(link, canonical(speaker(text(words)))))
            raws.append(msgspec.Raw(encode(speaker(text(words) | (marker if at == marked else {})))))

        history = History(tenant, raws)

        assert history.links == links
        assert history.traits == [Message(raw).traits for raw in raws]
        assert history.marked == [marked]


def test_a_history_that_grows_has_only_its_new_messages_parsed():
    raws = [msgspec.Raw(encode(user(str(number)))) for number in range(64)]
    before, after = History("growing", raws[:60]).traits, History("growing", raws).traits

    assert all(then is now for then, now in zip(before, after[:60], strict=True))


def test_a_role_too_long_to_remember_is_refused():
    with pytest.raises(ApiError, match=r"messages\.0 .*role"):
        History("one", [msgspec.Raw(encode({"role": "user" * 9, "content": "Hi"}))])


@pytest.mark.parametrize("size", [0, 1, 100_000])
def test_stored_ids_are_plain_sha256_at_any_size(size):
    part = random.Random(size).randbytes(size)
    assert digest(part) == hashlib.sha256(size.to_bytes(8) + part).digest()[:16]
