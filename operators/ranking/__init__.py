"""Scoring candidates, with a model that learns online."""
