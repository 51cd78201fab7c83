"""The Messages API as data. No I/O, and nothing about compaction."""
