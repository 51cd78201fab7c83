"""Thinking is bound to the prompt that it was made under.

A signature holds all that is needed to check it, so the simulator remembers nothing and can be restarted.
"""

from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_hexdigest

from proxy.simulator.content import THINKING, Block, read_block, voided_in_reply
from proxy.simulator.prompt import Merged, Prompt
from proxy.simulator.shapes import Json, invalid

BETA = "thinking-binding-controls-2026-08-01"
NOTHING = "0" * 8


class Seal(NamedTuple):
    prefix: str  # All that came before the block, but for thinking.
    predecessor: str  # The thinking block before it.
    thought: str
    root: str  # The signed compaction block that the prompt opened with.
    siblings: str  # How many thinking blocks its reply had.

    @classmethod
    def read(cls, signature: str) -> "Seal | None":
        mark, *fields = signature.rstrip("=").split(".")
        return cls(*fields) if mark == "sim" and len(fields) == len(cls._fields) else None

    def write(self, length: int) -> str:
        # Hidden thinking is billed by its signature's length, so a recorded block keeps the length that it had.
        return ".".join(("sim", *self)).ljust(length, "=")


class Chain:
    """What a thinking block at the current place in a prompt is bound to."""

    def __init__(self, prompt: Prompt) -> None:
        self.prefix = xxh3_64(b"".join(block.digest for block in prompt.head))
        self.last = NOTHING
        first = prompt.turns[0].blocks[:1]
        self.root = first[0].digest.hex()[:8] if first and first[0].signature else NOTHING

    def add(self, block: Block) -> None:
        if block.type in THINKING:
            self.last = xxh3_64_hexdigest(block.signature.encode())[:8]
        else:
            self.prefix.update(block.digest)

    def holds(self, seal: Seal) -> bool:
        if self.root not in (NOTHING, seal.root):
            return True  # Turns kept through the server's own compaction keep their thinking.
        # The oldest thinking may be left out, so the first block present can have had any predecessor.
        return seal.prefix == self.prefix.hexdigest() and self.last in (NOTHING, seal.predecessor)


def sign(prompt: Prompt, content: list[Json]) -> list[Json]:
    """The reply's content, with its thinking bound to this prompt."""
    thinking = {index for index, block in enumerate(content) if block["type"] in THINKING}
    if not thinking:
        return content
    void = set(voided_in_reply(content))
    siblings = len(thinking - void)
    chain = Chain(prompt)
    for earlier in prompt.content:
        chain.add(earlier)
    signed = []
    for index, block in enumerate(content):
        if index in thinking:
            key = "signature" if block["type"] == "thinking" else "data"
            thought = read_block({**block, key: ""}, "assistant").thought
            seal = Seal(chain.prefix.hexdigest(), chain.last, thought, chain.root, str(siblings))
            block = {**block, key: seal.write(len(block.get(key, "")))}
        # Blank text and what a fallback voids cannot be sent back, so they are no part of any later prompt.
        if index not in void and (block["type"] != "text" or block["text"].strip()):
            chain.add(read_block(block, "assistant"))
        signed.append(block)
    return signed


def check_intact(prompt: Prompt) -> None:
    """Every model wants the latest reply's thinking whole, if it is sent at all."""
    at = next((at for at in reversed(range(len(prompt.turns))) if prompt.turns[at].role == "assistant"), 0)
    thinking = [block for block in prompt.turns[at].blocks if block.type in THINKING]
    for block in thinking:
        seal = Seal.read(block.signature)
        if seal and (
            seal.thought != block.thought or (seal.siblings.isdecimal() and int(seal.siblings) > len(thinking))
        ):
            raise invalid(
                "thinking_modified",
                f"messages.{at}: `thinking` or `redacted_thinking` blocks in the latest assistant message "
                "cannot be modified. These blocks must remain as they were in the original response.",
            )


def drops_stale(prompt: Prompt, betas: str) -> bool:
    """Whether the request asks for stale thinking to be dropped instead of refused."""
    thinking = prompt.request.thinking or {}
    if "block_binding" not in thinking:
        return False
    if BETA not in betas or thinking.get("type") in ("disabled", "between_tools"):
        raise invalid("shape", "thinking.block_binding: Extra inputs are not permitted")
    match thinking["block_binding"]:
        case {"prefix_mismatch_behavior": "drop_block"}:
            return True
        case _:
            return False


def check_bound(prompt: Prompt, *, drop: bool) -> None:
    """Refuses thinking that was made under another prompt, or with `drop`, takes it out of this one."""
    chain = Chain(prompt)
    for at, turn in enumerate(prompt.turns):
        stale = set()
        for index, block in enumerate(turn.blocks):
            if block.type in THINKING:
                path = f"messages.{at}.content.{index}"
                problem = f"{path}: Invalid `signature` in `thinking` block."
                seal = Seal.read(block.signature)
                if not seal or seal.thought != block.thought:
                    raise invalid("bad_signature", problem)
                if not chain.holds(seal):
                    if not drop:
                        raise invalid("stale_thinking", f"{problem} The block is bound to a different conversation.")
                    stale.add(index)
                    prompt.dropped.append(path)
                    continue
            chain.add(block)
        if stale:
            prompt.turns[at] = Merged(turn.role, tuple(b for index, b in enumerate(turn.blocks) if index not in stale))
