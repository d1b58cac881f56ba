"""All access to Redis. Private: only `keys` names a key, and only the Lua scripts change state."""
