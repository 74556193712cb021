"""gzip, within limits."""

import zlib
from functools import partial
from typing import IO

from pipeline.spans import decoded
from pipeline.spans.decoded import Refused, require_within

_GZIP, _PIECE = 16 + zlib.MAX_WBITS, 64 * 1024


def unpacked(body: IO[bytes]) -> bytes:
    """Stops at the limits, however far the body would expand."""
    parts, size, members, member = [], 0, 1, zlib.decompressobj(_GZIP)
    not_gzip = Refused(400, "The body is not gzip, as Content-Encoding says.")
    for piece in iter(partial(body.read, _PIECE), b""):
        while piece:
            if member.eof:
                members, member = members + 1, zlib.decompressobj(_GZIP)
                require_within(members, decoded.GZIP_MEMBERS, "gzip members")
            try:
                parts.append(member.decompress(piece, decoded.BODY_BYTES + 1 - size))
            except zlib.error:
                raise not_gzip from None
            size, piece = size + len(parts[-1]), member.unused_data
            require_within(size, decoded.BODY_BYTES, "bytes for a body once it is unpacked")
    if not member.eof:
        raise not_gzip
    return b"".join(parts)
