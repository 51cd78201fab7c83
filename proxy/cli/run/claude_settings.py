"""The settings that a Claude Code command would start with. Its files are only read."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from proxy.cli.terminal import Failure
from proxy.messages.codec import Json
from proxy.settings import read_text

NAMES = ("claude", "claude.exe", "claude.cmd")
MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
MANAGED = Path(MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code"), "managed-settings.json")
# A permission rule whose path has one leading slash, and so starts at the folder of its settings file.
ANCHORED_RULE = re.compile(r"^((?:Read|Edit|Write|MultiEdit|NotebookEdit|Glob|Grep)\()(?=/(?!/))")


@dataclass(frozen=True)
class Source:
    name: str
    values: Json
    trusted: bool = True
    managed: bool = False  # an administrator's, which beats even --settings

    @property
    def env(self) -> dict[str, str]:
        env = self.values.get("env")
        return {name: str(value) for name, value in env.items() if value is not None} if isinstance(env, dict) else {}


@dataclass(frozen=True)
class ClaudeSettings:
    command: list[str]  # without its --settings
    given: Json  # the value of that flag
    sources: list[Source]  # the one that prevails comes first

    @classmethod
    def of(cls, command: list[str]) -> "ClaudeSettings | None":
        """The settings of this command, or None if it is not Claude Code."""
        if Path(command[0]).name not in NAMES:
            return None
        flag, rest = _take("--settings", command)
        given = {} if flag is None else _given(flag)
        # Of the managed files, the last by name prevails.
        paths = [*sorted(MANAGED.with_suffix(".d").glob("[!.]*.json"), reverse=True), MANAGED]
        managed = [Source(str(path), _read(path), managed=True) for path in paths]
        return cls(rest, given, [*managed, Source("Claude Code's --settings", given), *_files(rest)])

    @property
    def has_status_line(self) -> bool:
        return any(source.values.get("statusLine") for source in self.sources)

    @property
    def takes_plugin_dir(self) -> bool:
        """Claude Code exits at --plugin-dir where an administrator forbids that flag."""
        return not any(source.managed and source.values.get("disableSideloadFlags") for source in self.sources)

    @property
    def asks_for_background(self) -> bool:
        return not {"--bg", "--background"}.isdisjoint(takewhile(lambda word: word != "--", self.command))

    def overrides(self, variable: str) -> bool:
        """Whether a settings file sets this variable, and so beats the environment."""
        return any(variable in source.env for source in self.sources)


def organisation_policy() -> Path | None:
    """Claude Code's copy of the settings that an organisation serves to it, if there are any."""
    path = _own_folder() / "remote-settings.json"
    return path if _read(path) else None


def _own_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _take(flag: str, command: list[str]) -> tuple[str | None, list[str]]:
    """The flag's value, and the command without it. Of several, Claude Code takes only the last."""
    value, rest, words = None, [], iter(command)
    for word in words:
        if word == "--":
            rest += [word, *words]
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
        elif word != flag:
            rest.append(word)
        elif (value := next(words, None)) is None:
            raise Failure(f"Claude Code's {flag} needs a value")
    return value, rest


def _given(flag: str) -> Json:
    inline = flag.lstrip().startswith("{")
    name = "Claude Code's --settings" if inline else f"Claude Code's --settings {flag}"
    try:
        values = json.loads(flag if inline else read_text(Path(flag), "Claude Code's --settings").strip() or "{}")
    except ValueError as error:
        raise Failure(f"{name} is not valid JSON: {error}") from None
    if not isinstance(values, dict) or not isinstance(values.get("env", {}), dict):
        raise Failure(f"{name} must be a JSON object, and so must its env")
    if not inline and "permissions" in values:
        values["permissions"] = _anchored(values["permissions"], Path(flag).resolve().parent)
    return values


def _anchored(rules: Any, folder: Path) -> Any:
    """The permission rules with absolute paths, since Claude Code will read them from a copy in another folder."""
    if isinstance(rules, dict):
        return {kind: _anchored(each, folder) for kind, each in rules.items()}
    if isinstance(rules, list):
        return [_anchored(each, folder) for each in rules]
    start = "/" + re.sub(r"[][*?]", r"\\\g<0>", folder.as_posix().rstrip("/"))  # a rule's path is a pattern
    return ANCHORED_RULE.sub(lambda rule: rule[1] + start, rules) if isinstance(rules, str) else rules


def _files(command: list[str]) -> list[Source]:
    moved = os.environ.get("CLAUDE_CONFIG_DIR")
    own, here = _own_folder() / "settings.json", Path.cwd()
    paths = {folder / ".claude/settings.local.json": "local" for folder in (_repository_root(here), here)}
    paths |= {here / ".claude/settings.json": "project", own: "user"}
    chosen, _ = _take("--setting-sources", command)
    # Claude Code asks before it trusts a project, except in print mode.
    trusted = bool({"-p", "--print"} & set(command)) or _is_trusted(here, Path(moved or Path.home()) / ".claude.json")
    return [
        Source(str(path), _read(path), trusted or path == own)
        for path, kind in paths.items()
        if chosen is None or kind in map(str.strip, chosen.split(","))
    ]


def _repository_root(folder: Path) -> Path:
    """The root of the main worktree, where Claude Code keeps local settings. Outside a repository, the folder."""
    asking = ["git", "rev-parse", "--git-common-dir", "--show-toplevel"]
    try:
        lines = subprocess.check_output(asking, stderr=subprocess.DEVNULL).splitlines()
    except (OSError, subprocess.CalledProcessError):
        return folder
    common, top = (Path(os.fsdecode(line)).resolve() for line in lines)
    return common.parent if common.name == ".git" else top  # a submodule's Git folder is inside its parent's


def _is_trusted(folder: Path, state_file: Path) -> bool:
    projects = _read(state_file).get("projects", {})
    return any(projects.get(each.as_posix(), {}).get("hasTrustDialogAccepted") for each in (folder, *folder.parents))


def _read(path: Path) -> Json:
    """A file that cannot be read counts as empty. Claude Code reports it, and goes on without it too."""
    with suppress(OSError, ValueError):
        if isinstance(values := json.loads(path.read_bytes()), dict):
            return values
    return {}
