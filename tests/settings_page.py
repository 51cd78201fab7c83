"""Fills the tables of docs/settings.md from the settings' definitions: `make docs`. Its prose is edited in place."""

import os
import re
from pathlib import Path
from typing import Literal, get_args, get_origin
from unittest.mock import patch

from proxy.cli.options import COMMON
from proxy.compaction.policy import Policy
from proxy.settings import Settings

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
FIRST = (*COMMON, "summary_model", "pinned_file", "admin_token", "retention_days")  # all others are advanced
TABLE = re.compile(r"(<!-- `make docs` fills this table: (\w+) -->\n).*?(<!-- end of table -->)", re.DOTALL)


def filled(page, settings=Settings):
    fields = settings.model_fields
    advanced = [name for name in fields if name not in FIRST]
    tables = {
        "common": FIRST,
        "service": [name for name in advanced if name not in Policy.model_fields],
        "compaction": [name for name in advanced if name in Policy.model_fields],
    }

    def table(match):
        rows = "".join(
            f"| `{name}` | {_default(fields[name])} | {_meaning(fields[name])} |\n" for name in tables[match[2]]
        )
        return f"{match[1]}\n| Setting | Default | Meaning |\n|---|---|---|\n{rows}\n{match[3]}"

    return TABLE.sub(table, page)


def _default(field):
    with patch.dict(os.environ, XDG_DATA_HOME="~/.local/share"):  # the page must not name its writer's home folder
        value = field.get_default(call_default_factory=True)
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{', '.join(value) if isinstance(value, list) else str(value).rstrip('/')}`"


def _meaning(field):
    text = re.sub(r"([|*])", r"\\\1", " ".join(field.description.split()))
    if get_origin(field.annotation) is Literal:
        text += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
    return text


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
