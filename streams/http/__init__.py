"""A worker's routes and metrics."""
