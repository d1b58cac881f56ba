local app, apps, workers = args.app, Key.types .. 'apps', Key.types .. 'workers'
if app then
  local version = tonumber(call('HGET', apps, '') or 0)
  if version ~= app.version then return false end
  if app.record then
    call('HSET', apps, '', version + 1, app.digest, whole(version + 1) .. ' ' .. app.record)
  end
  call('HSET', workers, app.incarnation, app.digest .. ' ' .. whole(now))
  for _, digest in ipairs(app.outdated) do call('HDEL', apps, digest) end
  for _, incarnation in ipairs(app.gone) do call('HDEL', workers, incarnation) end
end
for _, published in ipairs(args.types) do call('HSET', Key.types .. published.kind, published.name, published.about) end
keep_types(true)
return true
