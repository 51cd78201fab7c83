"""What is remembered of earlier requests never changes what a history is."""

import hashlib
import random

import msgspec
import pytest

from proxy.messages.codec import HASH_STEP, canonical, digest, encode
from proxy.messages.history import RUN, History
from proxy.messages.message import Message
from proxy.simulator import assistant, text, user


@pytest.mark.parametrize("seed", range(5))
def test_links_and_traits_hold_through_growth_forks_edits_and_moving_markers(seed):
    chance, said = random.Random(seed), [str(number) for number in range(2 * RUN)]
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


@pytest.mark.parametrize("size", [0, 1, HASH_STEP, HASH_STEP + 1, 3 * HASH_STEP, 100_000])
def test_stored_ids_are_plain_sha256_at_any_size(size):
    part = random.Random(size).randbytes(size)
    assert digest(part) == hashlib.sha256(size.to_bytes(8) + part).digest()[:16]
