"""MemRec: summaries that propagate to pruned neighbours."""
