"""A TCP proxy on loopback that cuts connections, silences them, slows them down, and loses replies."""

import contextlib
import socket
import threading
import time


class _Pair:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.silent = False
        self.doomed = None

    def close(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


class Proxy:
    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._pairs = []
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.refusing = False
        self.delay = 0
        # Called with each request. If it returns a name, the request takes effect but its reply is lost.
        self.loses = lambda request: None
        self.lost = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, *, refuse=False):
        self.refusing = refuse
        pairs, self._pairs = self._pairs, []
        for pair in pairs:
            pair.close()

    def silence(self):
        """The open connections stay open, and carry nothing from now on."""
        for pair in list(self._pairs):
            pair.silent = True

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut(refuse=True)

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                pair = _Pair(client, socket.create_connection(self._target))
            except OSError:
                client.close()
                continue
            for end in (pair.client, pair.server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pairs.append(pair)
            if self.refusing:
                pair.close()
                continue
            for ends in ((pair.client, pair.server), (pair.server, pair.client)):
                threading.Thread(target=self._carry, args=(pair, *ends), daemon=True).start()

    def _carry(self, pair, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if pair.silent:
                    continue
                if source is pair.client:
                    pair.doomed = pair.doomed or self.loses(data)
                elif pair.doomed and not data.startswith(b"-NOSCRIPT"):
                    self.lost.append(pair.doomed)
                    break
                if self.delay:
                    time.sleep(self.delay)
                sink.sendall(data)
        if not pair.silent:
            pair.close()
