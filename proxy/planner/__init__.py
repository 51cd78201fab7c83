"""Every decision of a turn, with no I/O. Start reading at `turn.py`.

The planner says what to do next, as one of the `steps`, and is told what came of it. The relay carries the steps out
over HTTP. Replay, shadow mode and `count_tokens` carry out the same steps in their own ways, so they decide alike.
"""
