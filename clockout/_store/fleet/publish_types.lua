for _, published in ipairs(args.types) do call('HSET', Key.types .. published.kind, published.name, published.about) end
keep_types()
