"""Making a view smaller. Start at `pipeline.py`. Nothing here calls a model: the planner orders each summary."""
