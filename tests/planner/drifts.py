"""Ways in which clients change their history. Each edits a copy of it for the request of turn `n`."""

import copy


def note_as_block(messages, n):
    messages[-1]["content"].append({"type": "text", "text": f"Open tabs: tab{n}.py"})


def note_in_text(messages, n):
    block = messages[-1]["content"][0]
    block["content" if block["type"] == "tool_result" else "text"] += f"\n\n(step {n} of this session)"


def note_as_message(messages, n):
    messages.append({"role": "user", "content": [{"type": "text", "text": f"Reminder number {n}"}]})


def note_at_a_depth(messages, n):
    """A message of its own, which rides two rounds behind the newest."""
    if len(messages) > 4:
        messages.insert(-4, {"role": "user", "content": [{"type": "text", "text": "Keep the tone bleak."}]})


def cleared(messages, n):
    for result in _old_results(messages, 6):
        result["content"] = "[cleared]"


def shortened(messages, n):
    for result in _old_results(messages, 4):
        result["content"] = result["content"][:300] + " and so on"


def stripped(messages, n):
    for message in messages[:-4]:
        message["content"] = [block for block in message["content"] if block["type"] != "thinking"]


def window_after_first(messages, n):
    del messages[1 : max(1, len(messages) - 24)]


def window(messages, n):
    """It opens with the latest message of a person's that leaves it long enough."""
    starts = [at for at, each in enumerate(messages[:-24]) if at % 2 == 0 and each["content"][0]["type"] == "text"]
    del messages[: max(starts, default=0)]


def window_with_a_notice(messages, n):
    if len(messages) > 25:
        messages[:-24] = [{"role": "user", "content": [{"type": "text", "text": "Older messages were trimmed."}]}]


def time_in_first(messages, n):
    messages[0]["content"][0]["text"] += f" It is {9 + n // 20}:{3 * n % 60:02}."


def count_in_first(messages, n):
    messages[0]["content"][0]["text"] += f" Request {n + 1}."


WINDOWS = [window_after_first, window]
NOTES = [note_as_block, note_in_text, note_as_message]
DRIFTS = [*WINDOWS, cleared, shortened, stripped, time_in_first, count_in_first, *NOTES]


def some_drifts(random):
    """Several together, in an order in which they can be applied."""
    groups = [WINDOWS, [cleared, shortened], [stripped], [time_in_first], NOTES]
    return [random.choice(group) for group in groups if random.random() < 0.6] or [random.choice(DRIFTS)]


def drifted(history, drifts, n):
    messages = copy.deepcopy(history)
    for drift in drifts:
        drift(messages, n)
    return messages


def _old_results(messages, spared):
    return [block for each in messages[:-spared] for block in each["content"] if block["type"] == "tool_result"]
