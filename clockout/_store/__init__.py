"""All access to Redis. Only `keys` names a key, and only the Lua scripts change state."""
