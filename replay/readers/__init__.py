"""From files as they are published to events in timestamp order."""
