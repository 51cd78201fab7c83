"""Masking common kinds of keys and tokens in text that is shown to people.

Only a secret with a fixed start or label is found. The minimum lengths are low, so that a truncated secret is found
too.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from proxy.messages.codec import Json

# A word starts here, or follows an escape or a terminal's colour code.
START = r"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt])|(?<=[\[0-9]m))"
KINDS = [
    # In each pattern, the one group is the secret. The rest stays readable.
    r"sk-ant-([\w-]{6,})",
    rf"{START}sk-(?:proj-|svcacct-|admin-|or-)([\w-]{{6,}})",
    rf"{START}sk-((?=[A-Za-z]{{0,40}}[0-9])[A-Za-z0-9]{{16,}})",
    r"(?:AKIA|ASIA)([A-Z0-9]{12,})",
    r"(?i:secret_?access_?key|aws_?session_?token)[\"'\\ ]{0,4}[=:][\"'\\ ]{0,4}([A-Za-z0-9/+=]{16,})",
    rf"{START}(?:ABSK|bedrock-api-key-)([A-Za-z0-9/+=]{{16,}})",
    r"gh[pousr]_([A-Za-z0-9]{12,})",
    r"(?:github_pat_|glpat-|GOCSPX-|whsec_|xox[abeprs]-|xapp-1-|pypi-AgE)([\w-]{8,})",
    r"hooks\.slack\.com/services/([\w/]{8,})",
    r"[sr]k_(?:live|test)_([A-Za-z0-9]{8,})",
    rf"{START}(?:AIza|ya29\.|SG\.)([\w.-]{{20,}})",
    rf"{START}(?:npm|hf|gsk)_([A-Za-z0-9]{{24,}})",
    rf"{START}eyJ([\w-]{{10,2000}}\.eyJ[\w.-]+)",  # a JSON Web Token
    r"PRIVATE KEY(?: BLOCK)?-----((?:[^-]|-(?!----)){16,})",
    r"[Bb]earer ((?=[A-Za-z._~/+-]{0,40}[0-9])[\w.~/+=-]{16,})",
    r"://[^\s/:@]{0,100}:([^\s/@]{3,200})@",  # a password in an address
]
SECRET = re.compile("|".join(KINDS), re.ASCII)
KEY_RUN = re.compile(r"[A-Za-z0-9/+=]{16,}")
# A possible piece of a key. Unlike an ordinary word, it has a digit or two capitals.
PIECE = re.compile(r"(?=[A-Za-z]{0,40}[0-9]|[a-z]{0,40}[A-Z][a-z]{0,40}[A-Z])[A-Za-z0-9]{4,}")


def masked(text: str) -> str:
    """Replace each secret by asterisks. Length and line breaks are kept, so offsets into the text stay valid."""

    def mask(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return text[found.start() : start] + re.sub(r"\S", "*", text[start:end]) + text[end : found.end()]

    return SECRET.sub(mask, text)


def masker_for(source: Iterable[str]) -> Callable[[str], str]:
    """A mask for text derived from `source`, such as a summary, which may repeat a key without its label or start."""
    secrets = {found[found.lastindex or 0] for text in source for found in SECRET.finditer(text)}
    joined = "\n".join(secrets)

    def mask(text: str) -> str:
        text = KEY_RUN.sub(lambda run: "*" * len(run[0]) if run[0] in secrets else run[0], masked(text))
        return PIECE.sub(lambda piece: "*" * len(piece[0]) if piece[0] in joined else piece[0], text)

    return mask if secrets else masked


def masked_json(value: Any, mask: Callable[[str], str] = masked, name: str = "") -> Any:
    """Mask every string in some JSON. `name` is the field's name, which is all that gives some secrets away."""
    if isinstance(value, dict) and not _is_file(value):
        return {masked(key): masked_json(each, mask, key) for key, each in value.items()}
    if isinstance(value, list):
        return [masked_json(each, mask) for each in value]
    return mask(f"{name}: {value}")[len(name) + 2 :] if isinstance(value, str) else value


def _is_file(value: Json) -> bool:
    """Whether this is the base64 of an image or a PDF, which a chance match would corrupt."""
    return value.get("type") == "base64" and "media_type" in value
