"""The benchmark: `python -m tests.bench [SECTION]...`.

A generated `workload` goes to an `upstream` that answers at once: directly, through a `bare` pass-through, and through
the proxy. The `rig` gives each its own process, and the `sections` say what is measured and what it should be.
"""
