"""Carries out the planner's steps over HTTP, and writes the records. Start reading at `turn.py`."""
