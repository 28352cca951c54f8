"""The stages that `topology.py` lists."""
