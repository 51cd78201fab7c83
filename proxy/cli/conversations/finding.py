"""Where the recorded conversations are."""

import os
from collections.abc import Iterable
from pathlib import Path

ENDINGS = (".jsonl", ".json", ".jsonl.gz", ".json.gz")
SUBAGENTS = "subagents"  # Claude Code logs those of ID.jsonl under ID/subagents
SAVED_OUTPUT = "tool-results"  # and keeps tools' large outputs beside them, which can be any JSON at all


def claude_code_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser() / "projects"


def files_in(places: Iterable[Path]) -> list[Path]:
    """Each file once: those that are named, with their subagents' logs, and all that the folders hold."""
    found: dict[str, Path] = {}
    for place in places:
        paths = _within(place) if place.is_dir() else [place, *_within(place.parent / _stem(place) / SUBAGENTS)]
        for path in paths:
            found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def name_of(path: Path) -> str:
    session = next((folder.parent.name for folder in path.parents if folder.name == SUBAGENTS), None)
    return f"{session} (subagent {_stem(path).removeprefix('agent-')})" if session else _stem(path)


def _within(folder: Path) -> list[Path]:
    found = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != SAVED_OUTPUT]
        found += [Path(parent, name) for name in names if name.endswith(ENDINGS)]
    return sorted(found, key=str)


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem
