"""Everything that can be asked of a fleet. `Client` and `starter` are two faces of this."""
