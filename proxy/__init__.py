"""A context-compaction proxy for the Messages API. The command and the HTTP routes are its public surface."""
