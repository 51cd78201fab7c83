"""`--files-dir`: results and transcripts as plain files, for an agent that shares a volume with the proxy."""

from pathlib import Path
from uuid import uuid4

from proxy.compaction.results import result_file, transcript_file
from proxy.messages.blocks import text_of
from proxy.messages.history import History
from proxy.messages.prose import markdown


def folder(files_dir: Path, session_key: bytes) -> Path:
    """Named by the key, since a session's id is the client's text."""
    return files_dir / session_key.hex()


def write_files(into: Path, history: History) -> None:
    into.mkdir(parents=True, exist_ok=True)
    for at, message in enumerate(history):
        for index, block in enumerate(message.blocks):
            if block["type"] == "tool_result" and not (path := into / result_file(history, at, index)).exists():
                _write(path, text_of(block))
    _write(into / transcript_file(history), markdown(history))


def _write(path: Path, text: str) -> None:
    """Whole or not at all, and never through a link that the agent left in its place."""
    partial = path.with_name(f".{uuid4().hex}")
    partial.write_bytes(text.encode())
    partial.replace(path)
