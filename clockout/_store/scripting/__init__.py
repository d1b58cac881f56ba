"""From Lua files and their Python declarations to scripts. Both sides use names, which become positions only here."""
