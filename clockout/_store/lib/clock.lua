-- Redis's clock. Times are milliseconds since the epoch.
call = redis.call
clock = call('TIME')
now = clock[1] * 1000 + math.floor(clock[2] / 1000)
WEEK = 7 * 86400
