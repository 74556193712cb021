"""Where Debezium's PartitionRouting sends a tenant's changes."""

import functools
import itertools
import struct


@functools.lru_cache(maxsize=4096)
def partition_of(tenant: str | int, partitions: int) -> int:
    """Java's `hashCode` of the value, without its sign, modulo the partition count."""
    if isinstance(tenant, int):
        code = tenant
    else:
        code = 0
        for (unit,) in struct.iter_unpack(">H", tenant.encode("utf-16-be")):
            code = (31 * code + unit) & 0xFFFFFFFF
    return (code & 0x7FFFFFFF) % 0x7FFFFFFF % partitions  # Debezium takes the largest for 0


def routing_values(partitions: int) -> list[str]:
    """For each partition, a value that lands there."""
    # Numerals in base 31 have consecutive hash codes. Decimal ones miss most of 31 partitions.
    digits = [chr(ord("0") + digit) for digit in range(31)]
    numerals = map("".join, itertools.product(digits, repeat=3))
    found = {partition_of(v, partitions): v for v in itertools.islice(numerals, partitions)}
    return [found[partition] for partition in range(partitions)]
