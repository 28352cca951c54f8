"""The topology, and the runtime that drives it."""
