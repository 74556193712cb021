"""Ports for a server that is yet to start, or for one that must stay away."""

import socket

from pipeline.local.ports import HOST, is_free

# Below what the local stack chooses, and what the kernel gives to whoever asks for any port.
_PORTS = range(10000, 15000)
_claims = []


def free_port():
    """Nobody else is given it until this run ends, not even a run beside this one."""
    for port in _PORTS:
        # The UDP port of that number is the lock: it keeps no TCP server out, and dies with us.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if is_free(port):
            return port
    raise AssertionError(f"no port is free in {_PORTS}")
