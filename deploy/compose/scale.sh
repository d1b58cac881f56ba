#!/bin/sh
# Remove a service's retired containers, and add CLOCKOUT_CHANGE new ones, up to CLOCKOUT_WORKERS in all.
#
#   starter autoscale ... --scale 'scale.sh worker'
#
# Run it where `docker compose` finds the project. The workers need --park and --http=8080.
# `up --scale` is only ever given a higher number, since it would remove the last containers, busy or not.
set -eu

usage() {
  echo "usage: CLOCKOUT_WORKERS=N [CLOCKOUT_CHANGE=N] scale.sh SERVICE" >&2
  exit 1
}
[ $# = 1 ] || usage
service=$1 total=${CLOCKOUT_WORKERS:-}
change=${CLOCKOUT_CHANGE:-$total}
for number in "$total" "${change#-}"; do
  case $number in '' | *[!0-9]*) usage ;; esac
done

ask_state='
from http.client import HTTPConnection
worker = HTTPConnection("127.0.0.1", 8080, timeout=5)
worker.request("GET", "/readyz")
print(worker.getresponse().read().decode().strip())'

containers=$(docker compose ps --all --quiet "$service")
for container in $containers; do
  # One that does not answer may be starting, and is left as it is.
  if [ "$(docker exec "$container" python3 -c "$ask_state" 2>/dev/null)" = parked ]; then
    docker stop "$container" >/dev/null
  fi
done
docker compose rm --force "$service" >/dev/null # Only those that are stopped.

containers=$(docker compose ps --all --quiet "$service")
current=$(echo "$containers" | wc -w)
wanted=$((current + change < total ? current + change : total))
if [ "$wanted" -gt "$current" ]; then
  docker compose up --detach --no-deps --no-recreate --scale "$service=$wanted" "$service"
fi
