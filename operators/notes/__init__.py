"""Forming, merging and wording notes, and noticing when they shift."""
