"""How a call went, as far as its result says. Many clients never set `is_error`."""

import re

from proxy.messages.codec import Json

EDGE_CHARS = 300  # a result says how it went within this much of its start or end
ERROR = re.compile(
    r"\W{0,3}(error\b|tool_use_error|failed\b|[\w ]{1,30} failed\b)|\{.{0,200}\"(success|ok)\": ?false", re.IGNORECASE
)
EXIT_CODE = re.compile(r"(?:exit(?:ed with)?[ _]code|returncode)\W{0,3}?(-?\d+)", re.IGNORECASE)
PATH = re.compile(r"[^\s\"']*[/\\][^\s\"']*|[\w-]+\.\w+")
WORKED = re.compile(
    r"\b(ok|done|success\w*|updated|edited|written|wrote|created|applied|saved|replace(d|ments?)|patched|modified"
    r"|changed|inserted|overwritten)\b|^(@@|---|```diff)",
    re.IGNORECASE,
)
DID_NOT = re.compile(r"\b(not?|nothing|cannot|can.t|couldn.t|unable|denied|rejected|dry.run|would)\b", re.IGNORECASE)
SENTENCE_END = re.compile(r"[.:!(]\s|\n|\s[(—]")


def has_failed(result: Json, output: str, *, is_command: bool, is_patch: bool) -> bool:
    content = result.get("content")
    if result.get("is_error") or (isinstance(content, dict) and "error_code" in content):
        return True
    if isinstance(content, dict) and "return_code" in content:
        return bool(content["return_code"])
    if is_command or is_patch:
        code = EXIT_CODE.search(output[:EDGE_CHARS]) or EXIT_CODE.search(output[-EDGE_CHARS // 3 :])
        if code or is_command:
            return bool(code and code[1] != "0")
    return len(output) < 10 * EDGE_CHARS and bool(ERROR.match(output))


def confirms(output: str) -> bool:
    """Silence counts. Words that we cannot read do not, so a file is left out rather than shown with a failed edit."""
    start = PATH.sub("", output[:EDGE_CHARS].strip())
    if code := EXIT_CODE.search(start):
        return code[1] == "0"
    if not (worked := WORKED.search(start)):
        return not output.strip()
    end = SENTENCE_END.search(start, worked.end())
    return not DID_NOT.search(start, 0, end.start() if end else len(start))
