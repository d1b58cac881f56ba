"""How costs grow: each figure at one size, and at ten times that. `make bench` runs this."""
