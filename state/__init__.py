"""Tables, the read view over them, the vector index and snapshots."""
