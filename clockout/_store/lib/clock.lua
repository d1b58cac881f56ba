-- Redis's clock. Times are milliseconds since the epoch.
call = redis.call
clock = call('TIME')
now_seconds = clock[1] + 0
now_micros = clock[2] + 0
now = now_seconds * 1000 + (now_micros - now_micros % 1000) / 1000
now_as_text = false

function now_text()
  now_as_text = now_as_text or whole(now)
  return now_as_text
end

WEEK = 7 * 86400
