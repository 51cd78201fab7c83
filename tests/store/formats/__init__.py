"""A SQLite store of each released format, beside the conversation in it and the view that upstream last saw.

`python -m tests.store.formats` writes those of the current format. Once a format is released, its files never change.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
SESSION = "kept"
