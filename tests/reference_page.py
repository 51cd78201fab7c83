"""Fills docs/reference.md from the commands, the settings and the OpenAPI schema: `make docs`.

The text outside the page's marked parts is edited in place.
"""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, get_args, get_origin
from unittest.mock import patch

import typer

from proxy.cli.commands import app
from proxy.cli.options import COMMON
from proxy.compaction.policy import Policy
from proxy.settings import Settings
from proxy.web.app import create_app

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"
FIRST = (*COMMON, "summary_model", "pinned_file", "admin_token", "retention_days")  # the table of common settings
PART = re.compile(r"(<!-- `make docs` fills this part: (\w+) -->\n).*?(<!-- end of part -->)", re.DOTALL)
MOST_FLAGS_LISTED = 15


def filled(page, settings=Settings):
    fields, schema = settings.model_fields, openapi()
    others = [name for name in fields if name not in FIRST]
    parts = {
        "commands": _commands(),
        "common": _settings(fields, FIRST),
        "service": _settings(fields, [name for name in others if name not in Policy.model_fields]),
        "compaction": _settings(fields, [name for name in others if name in Policy.model_fields]),
        "routes": _routes(schema["paths"]),
        "objects": _objects(schema["components"]["schemas"]),
    }
    return PART.sub(lambda match: "\n".join([match[1], *parts[match[2]], "", match[3]]), page)


def openapi():
    with TemporaryDirectory() as folder:
        return create_app(Settings(data_dir=folder)).openapi()


def _commands():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        if command.hidden:
            continue
        yield f"- **`{name}`**: {_line(command.help.partition('Example:')[0])}"
        shared = []
        for each in command.params:
            if each.name in Settings.model_fields or "--json" in each.opts:
                shared.append(each.opts[0])
            elif each.name != "config":
                yield f"  - `{_usage(each)}`: {_line(each.help)}"
        if len(shared) > MOST_FLAGS_LISTED:
            yield f"  - Also {'`--json`, and ' if '--json' in shared else ''}the [settings](#settings) that apply."
        elif shared:
            yield f"  - Also {_quoted(shared)}."


def _usage(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return names
    choices = _choices(parameter.type_descriptor.annotation)
    return f"{names} {parameter.metavar or '|'.join(choices) or parameter.name.upper()}"


def _choices(annotation):
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def _settings(fields, names):
    yield "| Setting | Default | Meaning |\n|---|---|---|"
    for name in names:
        field = fields[name]
        choices = _choices(field.annotation)
        one_of = f" One of {_quoted(choices)}." if choices else ""
        yield f"| `{name}` | {_default(field)} | {_line(field.description)}{one_of} |"


def _default(field):
    with patch.dict(os.environ, XDG_DATA_HOME="~/.local/share"):  # the page must not name its writer's home folder
        value = field.get_default(call_default_factory=True)
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{', '.join(value) if isinstance(value, list) else str(value).rstrip('/')}`"


def _routes(paths):
    yield "| Route | What it does | Query | Answer |\n|---|---|---|---|"
    for path, methods in sorted(paths.items()):
        for method, operation in methods.items():
            query = _quoted(each["name"] for each in operation.get("parameters", []) if each["in"] == "query")
            success = operation["responses"][min(operation["responses"])]
            answer = _kind(success["content"].get("application/json", {}).get("schema", {}))
            yield f"| `{method.upper()} {path}` | {_line(operation['description'])} | {query} | {answer} |"


def _objects(schemas):
    """An item for each object. Its line lists the fields that have no description, and each other field gets a line."""
    said = set()
    for name, schema in schemas.items():
        plain, described = [], []
        for field, about in schema["properties"].items():
            label = f"`{field}` ({_kind(about)})" if _kind(about) else f"`{field}`"
            if "description" in about and (field, about["description"]) not in said:
                said.add((field, about["description"]))
                described.append(f"  - {label}: {_line(about['description'])}")
            else:
                plain.append(label)
        yield " ".join(filter(None, [f"- **{name}**:", _line(schema.get("description", "")), ", ".join(plain)]))
        yield from described


def _kind(schema):
    """The objects or the choices that a value holds. Plain types are left to /openapi.json."""
    if "$ref" in schema:
        return schema["$ref"].rpartition("/")[2]
    if "enum" in schema:
        return _quoted(schema["enum"])
    inner = [*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")]
    return " or ".join(filter(None, (_kind(each) for each in inner if isinstance(each, dict))))


def _quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def _line(text):
    return re.sub(r"([|*])", r"\\\1", " ".join(text.split()))


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
