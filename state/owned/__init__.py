"""What belongs to one user, and grows with users and events."""
