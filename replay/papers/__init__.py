"""What the papers' protocols need beyond ranking."""
