for _, schema in ipairs(args.schemas) do call('ZADD', Key.schemas, 'NX', now, schema) end
keep_types(true)
