"""STEAM: atoms and their communities."""
