"""Where a language model runs: behind a server, or in this process."""
