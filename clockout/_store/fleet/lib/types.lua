-- What workers have published outlives the last of them by 90 days.
function keep_types()
  call('EXPIRE', Key.types .. 'activity', 90 * 86400)
  call('EXPIRE', Key.types .. 'workflow', 90 * 86400)
end
