"""The view on disk."""
