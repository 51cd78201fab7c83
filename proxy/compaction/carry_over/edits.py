"""Reading the edits to a file out of a call's arguments, in the formats of the common editing tools."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proxy.messages.blocks import strings
from proxy.messages.codec import Json

OLD_KEY = re.compile(r"old|search|find|original|before", re.IGNORECASE)
NEW_KEY = re.compile(r"new|replace(?!.?all)|after", re.IGNORECASE)
WHOLE_KEY = re.compile(r"(file_?)?(contents?|text|body|data)", re.IGNORECASE)
PATCH_HEADING = re.compile(r"^(?:\*\*\* (Add|Update|Delete) File: |\+\+\+ b/)(.+)\n?", re.MULTILINE)
HUNK_HEADING = re.compile(r"^(?:@@|\*\*\* |diff --git |--- a/|index \w+\.\.).*\n?", re.MULTILINE)
SEARCH_MARK = re.compile(r"^[<-]{5,} SEARCH\n", re.MULTILINE)
REPLACE_MARK = re.compile(r"^={5,}\n|^[>+]{5,} REPLACE", re.MULTILINE)

EDGE_CHARS = 300  # a result says whether the call worked within this many characters of its start
PATH = re.compile(r"[^\s\"']*[/\\][^\s\"']*|[\w-]+\.\w+")
WORKED = re.compile(
    r"\b(ok|done|success\w*|updated|edited|written|wrote|created|applied|saved|replace(d|ments?)|patched|modified"
    r"|changed|inserted|overwritten)\b|^(@@|---|```diff)|(exit.code|returncode)\W+0",
    re.IGNORECASE,
)
DID_NOT = re.compile(
    r"\b(not?|nothing|cannot|can.t|couldn.t|unable|denied|rejected|dry.run|would|failed|false)\b|error|code\W+[1-9]",
    re.IGNORECASE,
)
SENTENCE_END = re.compile(r"[.:!(]\s(?!false)|\n|\s[(—]")


class Edit(NamedTuple):
    """A change to a file. With only `new`, it writes the whole file. With neither text, the change is unknown."""

    path: str
    old: str | None = None
    new: str | None = None
    everywhere: bool = False


def confirms(output: str) -> bool:
    """Whether a result says that an edit worked. Silence does. Unknown words do not: the edit may have failed."""
    start = PATH.sub("", output[:EDGE_CHARS].strip())
    if not (worked := WORKED.search(start)):
        return not output.strip()
    end = SENTENCE_END.search(start, worked.end())
    return not DID_NOT.search(start, 0, end.start() if end else len(start))


def edits_of(path: str, arguments: Json, writes_whole: bool) -> list[Edit]:
    """The edits in the arguments of a call that names its file."""
    listed = [item for value in arguments.values() if isinstance(value, list) for item in value]
    pairs = [pair for item in [arguments, *listed] if isinstance(item, dict) and (pair := _pair(path, item))]
    if found := pairs or [edit for text in strings(arguments) for edit in _marked(path, text) if not writes_whole]:
        return found
    whole = [value for key, value in arguments.items() if WHOLE_KEY.fullmatch(key) and isinstance(value, str)]
    return [Edit(path, new=whole[0])] if whole and writes_whole else [Edit(path)]


def patch_edits(text: str) -> list[Edit]:
    """The edits in a patch, which names its own files."""
    _, *pieces = PATCH_HEADING.split(text)
    edits = []
    for verb, name, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        path, hunks = name.strip(), [hunk.splitlines() for hunk in HUNK_HEADING.split(body) if hunk.strip()]
        if verb == "Delete" or "*** Move to: " in body or not hunks:
            edits.append(Edit(path))
        elif verb == "Add":
            edits.append(Edit(path, new=_side(hunks[0], "-")))
        else:
            edits += [Edit(path, _side(hunk, "+"), _side(hunk, "-")) for hunk in hunks]
    return edits


def _side(hunk: list[str], without: str) -> str:
    return "\n".join(line[1:] for line in hunk if not line.startswith((without, "\\")))


def _pair(path: str, item: Json) -> Edit | None:
    texts = {key: value for key, value in item.items() if isinstance(value, str) and "path" not in key.lower()}
    old = next((value for key, value in texts.items() if OLD_KEY.match(key)), None)
    new = next((value for key, value in texts.items() if NEW_KEY.match(key)), None)
    if old is None or new is None:
        return None
    if any("regex" in key.lower() and value for key, value in item.items()):
        return Edit(path)
    everywhere = any(value is True and key.lower().endswith("all") for key, value in item.items())
    return Edit(path, old or None, new, everywhere)


def _marked(path: str, text: str) -> Iterator[Edit]:
    """The edits in SEARCH and REPLACE blocks."""
    for block in SEARCH_MARK.split(text)[1:]:
        old, *rest = REPLACE_MARK.split(block)
        yield Edit(path, old.removesuffix("\n"), rest[0].removesuffix("\n")) if rest else Edit(path)
