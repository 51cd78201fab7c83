"""A context-compaction proxy for the Messages API. Its public surface is the command, the routes and `running`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

__all__ = ["running"]


@contextmanager
def running(*, config: Path | str | None = None, **settings: Any) -> Iterator[str]:
    """Runs the proxy in a thread of this process, and yields its base URL.

        with proxy.running() as base_url:
            client = Anthropic(base_url=base_url)

    It takes the settings of `compact-proxy serve` by name, and reads the same variables and `config` file. But it
    listens on a free loopback port unless `host` or `port` is given here, and its default upstream is where the
    program's clients would have gone without it.
    """
    # Imported here, since every command imports this package, and `status` has to start quickly.
    from proxy.settings import FOR_ONE_PROGRAM, load, with_inherited_upstream
    from proxy.web.app import create_app
    from proxy.web.server import in_thread, listen

    chosen = with_inherited_upstream(load(Path(config) if config else None, **FOR_ONE_PROGRAM | settings))
    with (
        listen(chosen.host, chosen.port, chosen.upstream.port) as listener,
        in_thread(create_app(chosen, is_server=False), listener, chosen) as base_url,
    ):
        yield base_url
