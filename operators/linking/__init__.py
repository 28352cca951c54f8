"""Links between notes, found by nearest-neighbour search."""
