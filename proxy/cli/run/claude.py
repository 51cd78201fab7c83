"""What `run` does for Claude Code.

It connects to upstream as Claude Code would have, and gives it a status line and slash commands for that run.
"""

import json
import os
import shlex
import ssl
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.cli.options import STORE, with_settings
from proxy.cli.run.claude_settings import ClaudeSettings, organisation_policy
from proxy.cli.run.routes import Variables, talks_to_anthropic
from proxy.cli.steering import steer
from proxy.cli.terminal import Failure, one_line, tell
from proxy.settings import SINGLE_TENANT, Settings

PLUGIN = "proxy"  # the commands are typed as /proxy:pin
HOOK = "claude-hook"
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

EXTRA_AUTHORITIES = "NODE_EXTRA_CA_CERTS"
CERTIFICATE, KEY, PASSPHRASE = (f"CLAUDE_CODE_CLIENT_{name}" for name in ("CERT", "KEY", "KEY_PASSPHRASE"))
NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", EXTRA_AUTHORITIES, CERTIFICATE, KEY, PASSPHRASE)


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
    claude: ClaudeSettings, changes: Mapping[str, str | None], settings: Settings | None
) -> Iterator[list[str]]:
    """Claude Code's command, with our status line and plugin, and with settings that keep the `changes` in force.

    `settings` is None where the proxy is not this run's own, and its store is out of reach.
    """
    # The settings go in a file, since they can hold keys and a command line is public.
    with TemporaryDirectory(prefix="compact-proxy-") as name:
        folder, values, flags = Path(name), dict(claude.given), []
        if overridden := {name: value or "" for name, value in changes.items() if claude.overrides(name)}:
            values["env"] = values.get("env", {}) | overridden
        if settings:
            config = _write_config(folder / "store.toml", settings)
            if claude.takes_plugin_dir:
                flags.append(f"--plugin-dir={_write_plugin(folder / PLUGIN, _shell_command(HOOK, config))}")
            else:
                tell(f"there are no /{PLUGIN}: commands, since managed settings have disableSideloadFlags")
            if not claude.has_status_line:
                values["statusLine"] = {"type": "command", "command": _shell_command("status", config)}
        if values:
            flags.append(f"--settings={_write(folder / 'settings.json', json.dumps(values))}")
        yield [claude.command[0], *flags, *claude.command[1:]]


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
    """Runs a command on this run's store. Variables would beat the file, and -P shuts out a project's own `proxy`."""
    words = [sys.executable, "-P", "-m", "proxy", name, "--config", str(config)]
    return f"COMPACT_PROXY_DATA_DIR= COMPACT_PROXY_DATABASE_URL= {shlex.join(words)}"


def _write_config(path: Path, settings: Settings) -> Path:
    store = {"data_dir": str(settings.data_dir), "database_url": settings.plain_database_url}
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in store.items() if value]
    return _write(path, "".join(lines))


def _write_plugin(folder: Path, hook_command: str) -> Path:
    _write(folder / ".claude-plugin/plugin.json", json.dumps({"name": PLUGIN, "description": "Steers compact-proxy"}))
    # If the hook fails, status 2 still keeps the slash command from the model, and shows the error.
    hook = {"type": "command", "command": f"{hook_command} || exit 2"}
    ours = {"matcher": f"^{PLUGIN}:({'|'.join(SLASH_COMMANDS)})$", "hooks": [hook]}
    _write(folder / "hooks/hooks.json", json.dumps({"hooks": {"UserPromptExpansion": [ours]}}))
    for name, (hint, description) in SLASH_COMMANDS.items():
        head = f'description: {description}\nargument-hint: "{hint}"\ndisable-model-invocation: true'
        _write(folder / f"commands/{name}.md", f"---\n{head}\n---\n{WITHOUT_HOOK}\n")
    return folder


def _write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def adopt_variables(claude: ClaudeSettings, *, sign_aws: bool) -> None:
    """Copies an HTTP proxy or an AWS profile from Claude Code's settings to the environment, where libraries look."""
    trusted = Variables([source for source in claude.sources if source.trusted])
    os.environ.update({name: value for name, value in trusted.values.items() if name.upper() in NETWORK})
    if sign_aws:
        variables = Variables(claude.sources)
        os.environ.update({name: variables.trusted(name) for name in variables.values if name.startswith("AWS_")})


def claude_code_tls() -> ssl.SSLContext:
    """TLS with Claude Code's extra authorities and client certificate. A bad file is skipped, as Claude Code does."""
    from proxy.relay.upstream import trusted_authorities

    context = trusted_authorities()
    loaders: dict[str, Callable[[str], None]] = {
        EXTRA_AUTHORITIES: context.load_verify_locations,
        # With no passphrase at all, OpenSSL would ask for one on the terminal.
        CERTIFICATE: lambda path: context.load_cert_chain(path, os.getenv(KEY) or None, os.getenv(PASSPHRASE, "")),
    }
    for variable, load in loaders.items():
        try:
            if path := os.environ.get(variable):
                load(path)
        except OSError as error:
            tell(f"{variable} is left out, since {path} cannot be loaded: {error.strerror}")
    return context
