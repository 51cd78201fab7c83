"""What `run -- claude` gives Claude Code: a status line and slash commands, from files that last for that run."""

import json
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.cli.options import STORE, with_settings
from proxy.cli.run.account import Traffic
from proxy.cli.run.claude_settings import ClaudeSettings, organisation_policy
from proxy.cli.run.routes import talks_to_anthropic
from proxy.cli.steering import steer
from proxy.cli.terminal import Failure, one_line, tell
from proxy.messages.codec import Json
from proxy.settings import SINGLE_TENANT, Settings

PLUGIN = "proxy"  # the commands are typed as /proxy:pin
HOOK = "claude-hook"
HOOK_RAN = "hook-ran"  # an empty file, by which the run learns of it
# A session that went to the background would lose the proxy and its files when the run ends.
NO_BACKGROUND = {"CLAUDE_CODE_DISABLE_AGENT_VIEW": "1"}
SLASH_COMMANDS = {
    "pin": ("NOTE", "Keep a note in view through later compactions"),
    "pins": ("", "List the pinned notes"),
    "unpin": ("ID", "Remove a pinned note"),
    "compact": ("[FOCUS]", "Have the proxy summarise this session on its next turn"),
}
# The hook answers in the model's place, so the model reads this only where hooks are turned off.
WITHOUT_HOOK = "Tell the user only that this command of compact-proxy did nothing, because hooks are turned off."


def refuse_if_unsafe(claude: ClaudeSettings) -> None:
    if claude.asks_for_background:
        raise Failure("a background session would outlive this run's proxy; start `compact-proxy serve` for it")
    if (copy := organisation_policy()) and talks_to_anthropic(claude):
        raise Failure(
            f"your organisation has a policy for Claude Code ({copy}), and behind any base URL Claude Code does not "
            "fetch it. Run it without the proxy, or ask your administrator"
        )


@contextmanager
def equipped(
    claude: ClaudeSettings, changes: Mapping[str, str | None], settings: Settings | None, traffic: Traffic
) -> Iterator[list[str]]:
    """The command to run, so that its settings do not undo the `changes` to its variables.

    `settings` is None where the proxy is not this run's own, and its store is out of reach.
    """
    # In files, since settings can hold keys and a command line is public.
    with TemporaryDirectory(prefix="compact-proxy-") as name:
        folder, values, flags = Path(name), dict(claude.given), []
        if overridden := {name: value or "" for name, value in changes.items() if claude.overrides(name)}:
            values["env"] = values.get("env", {}) | overridden
        if settings:
            config = _write_config(folder / "store.toml", settings)
            if claude.takes_plugin_dir:
                hook = f": > {shlex.quote(str(folder / HOOK_RAN))}; {_shell_command(HOOK, config)}"
                flags.append(f"--plugin-dir={_write_plugin(folder / PLUGIN, hook)}")
            else:
                tell(f"there are no /{PLUGIN}: commands, since managed settings have disableSideloadFlags")
            if not claude.has_status_line:
                values["statusLine"] = {"type": "command", "command": _shell_command("status", config)}
        if values:
            flags.append(f"--settings={_write_json(folder / 'settings.json', values)}")
        yield [claude.command[0], *flags, *claude.command[1:]]
        traffic.steered = (folder / HOOK_RAN).exists()


@with_settings(STORE)
def claude_hook(settings: Settings) -> None:
    """Carry out a slash command. What the user typed comes as JSON on standard input, so no shell sees it."""
    from proxy.cli.reading import opened

    event = json.load(sys.stdin.buffer)
    plugin, _, command = event["command_name"].partition(":")
    if plugin != PLUGIN or command not in SLASH_COMMANDS:
        return
    session = f"{SINGLE_TENANT}/{event['session_id']}"
    try:
        with opened(settings) as reader:
            if not reader.session(session):
                raise Failure("the proxy has not seen this session yet; send a message first")
        answer = steer(settings, session, command, event.get("command_args") or "")
    except Failure as error:
        answer = f"Nothing was done: {one_line(str(error))}"
    print(json.dumps({"decision": "block", "reason": answer}))


def _shell_command(name: str, config: Path) -> str:
    """The variables are emptied since they would beat the file. -P keeps a project's own `proxy` from being run."""
    words = [sys.executable, "-P", "-m", "proxy", name, "--config", str(config)]
    return f"COMPACT_PROXY_DATA_DIR= COMPACT_PROXY_DATABASE_URL= {shlex.join(words)}"


def _write_config(path: Path, settings: Settings) -> Path:
    store = {"data_dir": str(settings.data_dir), "database_url": settings.plain_database_url}
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in store.items() if value]
    return _write(path, "".join(lines))


def _write_plugin(folder: Path, hook_command: str) -> Path:
    _write_json(folder / ".claude-plugin/plugin.json", {"name": PLUGIN, "description": "Steers compact-proxy"})
    # Status 2 keeps the command from the model too, and shows the error.
    hook = {"type": "command", "command": f"{hook_command} || exit 2"}
    ours = {"matcher": f"^{PLUGIN}:({'|'.join(SLASH_COMMANDS)})$", "hooks": [hook]}
    _write_json(folder / "hooks/hooks.json", {"hooks": {"UserPromptExpansion": [ours]}})
    for name, (hint, description) in SLASH_COMMANDS.items():
        head = f'description: {description}\nargument-hint: "{hint}"\ndisable-model-invocation: true'
        _write(folder / f"commands/{name}.md", f"---\n{head}\n---\n{WITHOUT_HOOK}\n")
    return folder


def _write_json(path: Path, values: Json) -> Path:
    return _write(path, json.dumps(values))


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
