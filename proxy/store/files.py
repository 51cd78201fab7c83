"""`--files-dir`: results and transcripts as plain files, for an agent that shares a volume with the proxy."""

import errno
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from proxy.compaction.results import result_file, transcript_file
from proxy.messages.blocks import text_of
from proxy.messages.history import History
from proxy.messages.prose import markdown

RESERVE_BYTES = 256_000_000
RESERVE_SHARE = 0.05  # of a small disk
FOLDER = re.compile(r"compact-([0-9a-f]{32})")  # the agent may name folders of its own by a hash
FILE = re.compile(r".+-([0-9a-f]{8})\.(?:txt|md)")  # the group is the start of a link
NAMED = re.compile(rb"-([0-9a-f]{8})\.(?:txt|md)")  # such a file, in the text of a checkpoint


def folder(files_dir: Path, session_key: bytes) -> Path:
    """A session's folder. It is named by the key, since a session's id is the client's text."""
    return files_dir / f"compact-{session_key.hex()}"


def folders(files_dir: Path) -> dict[bytes, Path]:
    """The sessions' folders, by session key. Whatever else is there is the agent's."""
    return {bytes.fromhex(match[1]): path for path in _listed(files_dir) if (match := FOLDER.fullmatch(path.name))}


def size(folder: Path) -> int:
    total = 0
    for path in _listed(folder):
        with suppress(FileNotFoundError):
            total += path.lstat().st_size
    return total


def nearly_full(folder: Path, adding: int = 0) -> bool:
    """Whether a write would use the last of the disk, which is left for erasing and for other programs."""
    try:
        disk = shutil.disk_usage(folder)
    except OSError:
        return False  # the write will say what is wrong
    return disk.free - adding < min(RESERVE_BYTES, RESERVE_SHARE * disk.total)


def remove(folder: Path) -> None:
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)


def keep_only(folder: Path, links: Collection[bytes], checkpoints: Collection[bytes]) -> None:
    """Removes the files that were written for other messages than these, unless one of the checkpoints names them."""
    kept = {link.hex()[:8] for link in links} | {name.decode() for body in checkpoints for name in NAMED.findall(body)}
    for path in _listed(folder):
        if (match := FILE.fullmatch(path.name)) and match[1] not in kept:
            remove(path)


def require_room(files_dir: Path, size: int) -> None:
    """Raises OSError unless files of this size can be written there."""
    files_dir.mkdir(parents=True, exist_ok=True)
    if nearly_full(files_dir, size):
        raise OSError(errno.ENOSPC, "the disk is nearly full", str(files_dir))
    with TemporaryFile(dir=files_dir) as trial:
        trial.write(b"\n")


def write_files(into: Path, history: History, missing: Collection[str] = ()) -> None:
    """`missing` names transcripts whose writing failed earlier."""
    if into.is_symlink():
        into.unlink()
    into.mkdir(parents=True, exist_ok=True)
    require_room(into, 0)
    for at, message in enumerate(history):
        for index, block in enumerate(message.blocks):
            if block["type"] == "tool_result" and not (path := into / result_file(history, at, index)).exists():
                _write(path, text_of(block))
    _write(transcript := into / transcript_file(history), markdown(history))
    # Earlier carry-overs name transcripts that this one extends. Their names stay, and take no more room.
    chain = {link.hex()[:8] for link in history.links[:-1]}
    for path in {*into.glob("transcript-*.md"), *(into / name for name in missing)}:
        if (match := FILE.fullmatch(path.name)) and match[1] in chain and path != transcript:
            path.unlink(missing_ok=True)
            path.symlink_to(transcript.name)


def _write(path: Path, text: str) -> None:
    """Replaces the file in one step, which also avoids writing through a symlink that the agent left there."""
    partial = path.with_name(f".{uuid4().hex}")
    try:
        partial.write_bytes(text.encode())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _listed(folder: Path) -> Iterator[Path]:
    """The folder's entries, or none if it is a symlink in place of a session's folder."""
    if folder.is_dir() and not (FOLDER.fullmatch(folder.name) and folder.is_symlink()):
        yield from folder.iterdir()
