"""The `tidemem` command."""
