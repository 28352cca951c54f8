"""Which neighbours a user or an item keeps."""
