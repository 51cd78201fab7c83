"""A context-compaction proxy for the Messages API. Its public surface is the command, the routes and `running`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

__all__ = ["running"]

_open: list[tuple[int, Path]] = []  # the data folders in use, each with the process that opened it


@contextmanager
def running(*, config: Path | str | None = None, **settings: Any) -> Iterator[str]:
    """Runs the proxy in a thread of this process, and yields its base URL.

        with proxy.running() as base_url:
            client = Anthropic(base_url=base_url)

    It takes the settings of `compact-proxy serve` by name, and reads the same variables and `config` file. But it
    listens on a free loopback port unless `host` or `port` is given here, and its default upstream is
    ANTHROPIC_BASE_URL, where that is set.
    """
    # Imported here, since every command imports this package, and `status` has to start quickly.
    from proxy.settings import FOR_ONE_PROGRAM, load, with_inherited_upstream
    from proxy.web.app import create_app
    from proxy.web.server import in_thread, listen

    chosen = with_inherited_upstream(load(Path(config) if config else None, **FOR_ONE_PROGRAM | settings))
    if not chosen.database_url and any(pid != os.getpid() and folder == chosen.data_dir for pid, folder in _open):
        raise RuntimeError(
            "this process was forked while its parent ran the proxy on the same data folder, and SQLite would lose "
            "turns. Use the parent's base URL, or start workers with `spawn`"
        )
    _open.append(opened := (os.getpid(), chosen.data_dir))
    try:
        with (
            listen(chosen.host, chosen.port, chosen.upstream.port) as listener,
            in_thread(create_app(chosen, is_server=False), listener, chosen) as base_url,
        ):
            yield base_url
    finally:
        _open.remove(opened)
