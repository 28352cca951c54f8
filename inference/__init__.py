"""Text encoders, behind a small protocol."""
