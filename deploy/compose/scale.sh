#!/bin/sh
# Remove a service's retired containers, and add new ones until it has CLOCKOUT_WORKERS that are not draining.
#
#   starter autoscale ... --scale 'scale.sh worker'
#
# Run it where `docker compose` finds the project. The workers need --park and --http=8080.
# `up --scale` is only ever given a higher number, since it would remove the last containers, busy or not.
set -eu

usage() {
  echo "usage: CLOCKOUT_WORKERS=N scale.sh SERVICE" >&2
  exit 1
}
[ $# = 1 ] || usage
case ${CLOCKOUT_WORKERS:-} in '' | *[!0-9]*) usage ;; esac
service=$1 wanted=$CLOCKOUT_WORKERS

ask_state='
from http.client import HTTPConnection
worker = HTTPConnection("127.0.0.1", 8080, timeout=5)
worker.request("GET", "/readyz")
print(worker.getresponse().read().decode().strip())'

containers=$(docker compose ps --all --quiet "$service")
for container in $containers; do
  # One that does not answer is starting, or stopped, and is left as it is.
  case $(docker exec "$container" python3 -c "$ask_state" 2>/dev/null) in
    parked) docker stop "$container" >/dev/null ;;
    draining) wanted=$((wanted + 1)) ;;
  esac
done
docker compose rm --force "$service" >/dev/null # Only those that are stopped.

containers=$(docker compose ps --all --quiet "$service")
if [ "$(echo "$containers" | wc -w)" -lt "$wanted" ]; then
  docker compose up --detach --no-deps --no-recreate --scale "$service=$wanted" "$service"
fi
