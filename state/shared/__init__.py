"""What every recommendation may read. It grows with the catalogue only."""
