"""The runtime of `tidemem serve`: one process, on a data folder, with no broker."""
