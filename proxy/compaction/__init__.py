"""The pipeline. It is pure: where it needs a summary it says so, and the caller makes the call."""
