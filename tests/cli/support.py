"""Running the real command."""

import io
import json
import queue
import re
import subprocess
import sys
import threading
from unittest.mock import patch

import pytest

from proxy.cli import main
from tests.support import PATIENCE

COMMAND = [sys.executable, "-m", "proxy"]
HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\rover [bold red]loud[/] [/nothing] :smile: \u202eend"


def cli(*arguments, status=0, **options):
    arguments = list(map(str, arguments))
    if arguments[:1] in (["replay"], ["sessions"], ["show"], ["delete"], ["search"], ["stats"]):
        done = _in_this_process(arguments)
    else:
        done = subprocess.run(
            [*COMMAND, *arguments], capture_output=True, encoding="utf-8", timeout=PATIENCE, **options
        )
    assert done.returncode == status, done.stderr
    return done


def _in_this_process(arguments):
    """These only read and print, and starting Python would be most of their time."""
    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True) for _ in range(2))
    with (
        patch.multiple(sys, argv=["compact-proxy", *arguments], stdout=out, stderr=err),
        pytest.raises(SystemExit) as end,
    ):
        main()
    return subprocess.CompletedProcess(
        arguments, end.value.code or 0, *(s.buffer.getvalue().decode() for s in (out, err))
    )


def report(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def error(*arguments, status=1):
    """The one line that a command fails with."""
    done = cli(*arguments, status=status)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("compact-proxy: ")
    return line


def is_inert(output):
    return not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", output)


class Running:
    """A command that stays up, with both of its streams read as one."""

    def __init__(self, *arguments):
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        )
        self.lines, self._new = [], queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def wait_for(self, pattern):
        while (line := self._new.get(timeout=PATIENCE)) is not None:
            if found := re.search(pattern, line):
                return found[0]
        raise AssertionError(f"it ended without {pattern!r}: {self.lines}")

    def finish(self):
        self.process.stdin.close()
        status = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        return status

    def stop(self):
        self.process.terminate()
        return self.finish()

    def _read(self):
        with self.process.stdout as stream:
            for line in stream:
                self.lines.append(line.rstrip("\n"))
                self._new.put(line)
        self._new.put(None)
