"""Replaying a log: readers, protocols, baselines, metrics and the RUN folder."""
