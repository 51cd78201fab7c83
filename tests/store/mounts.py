"""Real disks that fill up or cannot be written: mounts in a namespace that only the test's own processes enter."""

import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


@contextmanager
def mounted(folder, options, monkeypatch):
    """Python processes started in this block see the mount at `folder`. The test sees it at the path returned."""
    script = f"mount {options} {shlex.quote(str(folder))} && echo mounted && cat"
    folder.mkdir(exist_ok=True)
    if sys.platform != "linux":
        pytest.skip("only Linux has mount namespaces")
    with subprocess.Popen([*UNSHARE, "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no mount namespace")
        enter = [
            "nsenter",
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
            f"--wd={Path.cwd()}",
        ]
        python = folder.with_name(f"python-{holder.pid}")
        python.write_text(f'#!/bin/sh\nexec {shlex.join([*enter, sys.executable])} "$@"\n')
        python.chmod(0o700)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "executable", str(python))
            yield Path(f"/proc/{holder.pid}/root{folder}")
