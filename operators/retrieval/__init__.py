"""From a user to a few hundred candidates."""
