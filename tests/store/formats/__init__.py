"""A SQLite store of each released format, beside the conversation in it and the view that upstream last saw.

`python -m tests.store.formats` writes those of the current format. Once a format is released, its files never change.
`0002-tangled` has drift, rewinds, parts and two users, beside what that release read of it, and next requests.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
SESSION = "kept"
