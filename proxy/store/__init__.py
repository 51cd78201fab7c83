"""The archive, turns and checkpoints, in SQLite or PostgreSQL through one code path. All of it blocks: use a thread."""
