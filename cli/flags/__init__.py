"""The groups of flags that several commands share. Nothing here loads a heavy library."""
