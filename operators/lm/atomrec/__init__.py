"""AtomRec: linked atomic notes."""
