"""The archive, turns and checkpoints, in SQLite or PostgreSQL through one code path. All of it blocks: use a thread."""

FORMAT = "0006"  # of the tables in `schema`. It is here so that `status` can read it without loading SQLAlchemy.
