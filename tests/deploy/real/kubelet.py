"""A stand-in for the scheduler and the kubelet, which runs each pod's command as a process on a loopback address."""

import base64
import contextlib
import json
import math
import re
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.error import HTTPError

from tests.support.fleet import Process


@dataclass
class Container:
    process: Process
    address: str
    probed_at: float = -math.inf
    has_started: bool = False
    is_ready: bool = False
    is_stopping: bool = False


class Kubelet:
    def __init__(self, plane, namespace, fleet):
        self._plane, self._fleet, self._path = plane, fleet, f"/api/v1/namespaces/{namespace}"
        self.containers = {}
        # The pods that were deleted once they had a process.
        self.stopped = set()
        # What a test may hold up.
        self.schedules = self.starts = self.probes = True
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self._get("pods")["items"]}

    def close(self):
        self._closing.set()
        self._thread.join()

    def _get(self, path):
        return json.loads(self._plane.call("GET", f"{self._path}/{path}"))

    def _run(self):
        while not self._closing.wait(0.2):
            for name, pod in self.pods().items():
                try:
                    self._sync(name, pod)
                except HTTPError as error:
                    if error.code not in (404, 409):  # It was deleted meanwhile.
                        raise

    def _sync(self, name, pod):
        path = f"{self._path}/pods/{name}"
        if "deletionTimestamp" in pod["metadata"]:
            if self._has_stopped(name):
                self._plane.call("DELETE", f"{path}?gracePeriodSeconds=0")
        elif "nodeName" not in pod["spec"]:
            if self.schedules:
                self._plane.call("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": "node"}})
        elif name in self.containers:
            self._probe(path, pod, self.containers[name])
        elif self.starts:
            self.containers[name] = self._start(name, pod)

    def _has_stopped(self, name):
        if (container := self.containers.get(name)) is None:
            return True
        if not container.is_stopping:
            container.is_stopping = True
            self.stopped.add(name)
            container.process.term()
        return not container.process.running

    def _start(self, name, pod):
        (spec,) = pod["spec"]["containers"]
        address = f"127.0.1.{len(self.containers) + 1}"
        env = {it["name"]: self._value(pod, it["valueFrom"]) for it in spec["env"]}
        words = [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], it) for it in spec["command"] + spec["args"]]
        # With no network of its own, all of a pod's addresses is this one.
        words = [word.replace("0.0.0.0", address) for word in words]
        return Container(self._fleet.spawn(name, *words, env=env), address)

    def _value(self, pod, source):
        if secret := source.get("secretKeyRef"):
            return base64.b64decode(self._get(f"secrets/{secret['name']}")["data"][secret["key"]]).decode()
        section, field = source["fieldRef"]["fieldPath"].split(".")
        return pod[section][field]

    def _probe(self, path, pod, container):
        (spec,) = pod["spec"]["containers"]
        period = spec.get("readinessProbe", {}).get("periodSeconds", 10)
        if not self.probes or time.monotonic() < container.probed_at + period:
            return
        container.probed_at = time.monotonic()
        container.has_started = container.has_started or _passes(container, spec, "startupProbe")
        container.is_ready = container.has_started and _passes(container, spec, "readinessProbe")
        status = {
            "phase": "Running",
            "podIP": container.address,
            "conditions": [{"type": "Ready", "status": str(container.is_ready)}],
            "containerStatuses": [{"name": spec["name"], "state": {"running": {}}, "started": container.has_started}],
        }
        self._plane.call("PATCH", f"{path}/status", {"status": status})


def _passes(container, spec, probe):
    if probe not in spec:
        return True
    asked = spec[probe]["httpGet"]
    (port,) = (it["containerPort"] for it in spec["ports"] if it["name"] == asked["port"])
    with contextlib.suppress(OSError), contextlib.closing(HTTPConnection(container.address, port, timeout=5)) as http:
        http.request("GET", asked["path"])
        return http.getresponse().status == 200
    return False
