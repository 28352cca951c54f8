"""The built-in pruning rules, a TOML file each."""
