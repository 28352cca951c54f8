"""A folder for each command: `flags.py` always loads, and `run.py` only when it runs."""
