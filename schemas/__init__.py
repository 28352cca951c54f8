"""Records on the wire and in tables, and settings."""
