"""Every decision of a turn, with no I/O. Start reading at `turn.py`.

The planner says what to do next, as one of the `steps`, and is told what came of it. Two drivers carry the steps out:
`relay/driver.py` over HTTP, and `in_memory.py` for replays, checks and tests. So they all decide alike.
"""
