"""The state that every worker has, and the log that brings it."""
