"""The RUN folder, and checkpoints on the way to one."""
