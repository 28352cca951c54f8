"""What every method needs to ask a model, and to use its reply."""
