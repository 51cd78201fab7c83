"""Runs the sections and prints their figures."""

import argparse
import os
import platform
import sys
import time

import uvloop
from rich import box
from rich.console import Console
from rich.table import Column, Table

from tests.bench.rig import Broken, open_rig
from tests.bench.sections import SECTIONS


async def measure(names):
    figures = []
    for name in names:
        started = time.perf_counter()
        async with open_rig() as rig:
            figures.append([figure async for figure in SECTIONS[name](rig)])
        print(f"{name}: done in {time.perf_counter() - started:.0f} s", file=sys.stderr)
    return figures


def table(sections):
    numbers = (Column(name, justify="right") for name in ("direct", "bare", "proxy", "target"))
    caption = f"Simulated API on loopback, Python {platform.python_version()}, {os.cpu_count()} cores"
    result = Table("", *numbers, "", box=box.SIMPLE_HEAD, caption=caption)
    for figures in sections:
        for figure in figures:
            values = (figure.direct, figure.bare, figure.proxy)
            cells = ["" if value is None else f"{value:,.{figure.digits}f}" for value in values]
            if figure.at_most is not None:
                verdict = "[green]met" if figure.proxy <= figure.at_most else "[red]missed"
                cells += [f"≤ {figure.at_most:,.{figure.digits}f}", verdict]
            result.add_row(figure.name, *cells, end_section=figure is figures[-1])
    return result


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description="What the proxy costs, and its targets.")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}; choose from {', '.join(SECTIONS)}")
    try:
        Console(width=120, highlight=False).print(table(uvloop.run(measure(names))))
    except Broken as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
