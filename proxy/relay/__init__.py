"""One turn, from request to reply. Start reading at `turn.py`."""
