"""The words of the made-up conversation: a clerk who counts crates in a warehouse."""

from proxy.messages.blocks import text_block
from proxy.messages.codec import Json
from proxy.tools import recall

SHELVES = 560  # at eight tokens or more each, the system prompt is over every model's least cacheable size of 4,096
AISLES_READ = 6
BAYS = 50
COLOURS = ("blue", "green", "white", "amber", "black")

TOOL: Json = {
    "name": "read_aisle",
    "description": "Read the stock list of one aisle.",
    "input_schema": {"type": "object", "properties": {"aisle": {"type": "integer"}}, "required": ["aisle"]},
}
SYSTEM = "You are a warehouse's stock clerk. Keep your answers to one sentence. The back room holds:\n" + "\n".join(
    f"Shelf {shelf} holds {shelf * 37 % 90 + 10} {COLOURS[shelf % 5]} crates." for shelf in range(SHELVES)
)

# A model with adaptive thinking skips it where a task is easy, so each request holds a sum.
ASK_FOR_CALL = (
    "The next aisle's number is the sum of the crates on shelves 17, 123, 240 and 391, times 13, modulo 47. "
    "Think it through carefully, then call read_aisle once with that number."
)
ASK_FOR_RECALL = (
    "Add up the crates on shelves 17, 123, 240 and 391, times 13, modulo 47, thinking it through carefully. "
    f"Then call {recall.NAME} once, with the query 'Bay N of aisle 2', where N is that number. "
    "I want to see that tool work, so call it even if you can see the line. Then tell me what it found."
)
GO_ON = "Thank you. Just answer OK."
RECALL_CALL: Json = {"type": "tool_use", "id": "toolu_check_recall", "name": recall.NAME, "input": {"query": "Bay 7"}}


def open_loop() -> list[Json]:
    """Rounds enough to cut, which end in a result. They have no thinking, so they need no signature."""
    messages = [user(text_block(f"Read aisles 1 to {AISLES_READ}."))]
    for aisle in range(1, AISLES_READ + 1):
        call = {"type": "tool_use", "id": f"toolu_check_{aisle}", "name": TOOL["name"], "input": {"aisle": aisle}}
        messages += [assistant(call), user(result(call))]
    return messages


def asking(question: str) -> list[Json]:
    return [*open_loop(), assistant(text_block("I have read them all.")), user(text_block(question))]


def result(call: Json) -> Json:
    aisle = call["input"].get("aisle") if isinstance(call.get("input"), dict) else None
    lines = (f"Bay {bay} of aisle {aisle} has {bay * 11 % 40} crates." for bay in range(BAYS))
    return {"type": "tool_result", "tool_use_id": call.get("id"), "content": "\n".join(lines)}


def longer_than(tokens: int) -> str:
    """No tokeniser makes less than a token of a word, and these have a tenth to spare."""
    return "crate shelf aisle stock clerk count truck store label " * (tokens // 8 + 1)


def user(*blocks: Json) -> Json:
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks: Json) -> Json:
    return {"role": "assistant", "content": list(blocks)}
