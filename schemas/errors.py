"""Faults that the user can put right."""


class InputError(Exception):
    """A file, flag or setting cannot be used. The message names the cause and the cure."""


class RecordError(ValueError):
    """One record is bad. It is counted and reported, and the records behind it flow on."""
