"""A TCP proxy on loopback, through which tests slow down, hold or cut real connections."""

import socket
import threading
from contextlib import suppress

BOLT_COMMIT = b"\x00\x02\xb0\x12\x00\x00"
BOLT_BEGIN = b"\xb1\x11"


class Proxy:
    def __init__(self, port):
        self._upstream = ("127.0.0.1", port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self._sockets = []
        self._released = threading.Event()
        self._released.set()
        self._rate = self._cap = 0
        self._on_commit = []
        self._refusing = False
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()
        _close(self._server, *self._sockets)

    def throttle(self, bytes_per_second, cap):
        """Until `release`, each connection gets its replies slowly, and no more than `cap`."""
        self._rate, self._cap = bytes_per_second, cap
        self._released.clear()

    def hold(self):
        """A throttle that is still on lets nothing more through."""
        self._cap = 0

    def release(self):
        self._released.set()

    def refuse(self):
        """Cut every connection, and each new one until `admit`."""
        self._refusing = True
        _close(*self._sockets)

    def admit(self):
        self._refusing = False

    def on_commit(self, action):
        """Hand the next Bolt COMMIT of a transaction that wrote outcomes or links to `action`.

        It gets a function that sends the COMMIT on, and waits for the reply without delivering
        it. If it returns True the connection lives on; otherwise it is cut.
        """
        self._on_commit.append(action)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                try:
                    if self._refusing:
                        raise ConnectionRefusedError
                    server = socket.create_connection(self._upstream)
                except OSError:
                    client.close()
                    continue
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._sockets += [client, server]
                if self._refusing:  # since we looked, and `refuse` did not know of these two
                    _close(client, server)
                muted, replied = threading.Event(), threading.Event()
                for pump in self._requests, self._replies:
                    arguments = client, server, muted, replied
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    def _requests(self, client, server, muted, replied):
        def commit():
            muted.set()
            server.sendall(BOLT_COMMIT)
            assert replied.wait(60)

        wrote = False
        with suppress(OSError):
            while data := client.recv(65536):
                writes = b"MERGE (n:Outcome" in data or b"CREATE (new:Outcome" in data
                wrote = writes or (wrote and BOLT_BEGIN not in data[:8])
                action = wrote and data == BOLT_COMMIT and self._next_action()
                if action and not action(commit):
                    break
                server.sendall(data)
        _close(client, server)

    def _next_action(self):
        with suppress(IndexError):
            return self._on_commit.pop()

    def _replies(self, client, server, muted, replied):
        sent = 0
        with suppress(OSError):
            while data := server.recv(65536 if self._released.is_set() else 4096):
                if muted.is_set():
                    replied.set()
                    continue
                if not self._released.is_set():
                    sent += len(data)
                    self._released.wait(None if sent > self._cap else len(data) / self._rate)
                client.sendall(data)
        replied.set()
        _close(client, server)


def _close(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()
