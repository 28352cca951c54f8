"""The routes and metrics of `serve` and of every worker."""
