"""Free ports on loopback."""

import random
import socket
from collections.abc import Collection
from pathlib import Path

from pipeline.errors import CannotRun

HOST = "127.0.0.1"
_claims: list[socket.socket] = []


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        # As the servers do, so that connections in TIME_WAIT do not count.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def ephemeral_range() -> range:
    try:
        low, high = Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()
    except OSError:
        return range(49152, 65536)
    return range(int(low), int(high) + 1)


def choose(avoid: Collection[int]) -> int:
    """A free port that no outgoing connection can be given while its service restarts.

    Until this process ends it is not chosen again, here or by another process.
    """
    ephemeral = ephemeral_range()
    candidates = [port for port in range(15000, 65536) if port not in avoid]
    random.Random().shuffle(candidates)  # Unaffected by any seed that the caller has set.
    # Some machines make every port ephemeral, so those come last rather than never.
    for port in sorted(candidates, key=lambda port: port in ephemeral):
        if is_free(port) and _claim(port):
            return port
    raise CannotRun(f"No port is free on {HOST}. Check that the loopback interface is up.")


def _claim(port: int) -> bool:
    """The UDP port of that number is the lock: it keeps no TCP server out, and ends with us."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    try:
        claim.bind((HOST, port))
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    return True
