"""Rolling restarts: a *roll* gives each of its workers a *turn*."""
