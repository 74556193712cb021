"""Streaming the same rows as plain JSON, as JSON with its schema, and as Avro."""

import argparse
import statistics
import time

import httpx

from benchmarks.workload import PARTITIONS, Workload, workload
from pipeline.admin.setup.setup import setup
from pipeline.settings import Settings
from pipeline.stream import samples
from pipeline.stream.cluster import Cluster
from tests.support.registry import Registry

_PLAIN = "plain JSON"


def add_pipeline(load: Workload, name: str, with_schema: bool = False, **more: str) -> Settings:
    """Another connector on the same tables, with a topic of its own."""
    load.wipe()
    settings = Settings(**load.settings.model_dump() | {"name": name} | more)
    setup(settings, partitions=PARTITIONS)
    if with_schema:
        url = f"{settings.require('connect_url')}/connectors/{name}/config"
        config = httpx.get(url).json() | {"value.converter.schemas.enable": "true"}
        httpx.put(url, json=config, timeout=60).raise_for_status()
    return settings


def await_rows(load: Workload, settings: Settings) -> None:
    cluster = Cluster(settings)
    while sum(cluster.ends(range(PARTITIONS)).values()) < load.rows:
        time.sleep(0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=195_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    with workload() as load, Registry() as registry:
        load.stack.add_avro_converter()
        load.env["LINEAGE_SCHEMA_REGISTRY_URL"] = registry.apicurio
        pipelines = {
            _PLAIN: load.settings,
            "JSON with schema": add_pipeline(load, "schema", with_schema=True),
            "Avro": add_pipeline(
                load, "avro", encoding="avro", schema_registry_url=registry.apicurio
            ),
        }
        load.grow_to(arguments.events)
        for settings in pipelines.values():
            await_rows(load, settings)
        rates: dict[str, list[float]] = {name: [] for name in pipelines}
        turns = [_PLAIN, *list(pipelines) * arguments.runs]  # the first warms Neo4j up
        for turn, name in enumerate(turns):
            load.env["LINEAGE_NAME"] = pipelines[name].name
            load.wipe()
            rate = load.rows / load.stream(workers=2).seconds
            size = _record_bytes(pipelines[name])
            print(f"{name}: {rate:,.0f} events/s, records of {size:,} bytes", flush=True)
            if turn:
                rates[name].append(rate)
            if turn >= len(turns) - len(pipelines):
                load.compare("verify")

    print(f"\n{load.rows:,} events, and each graph equals Postgres")
    for name, found in rates.items():
        median, spread = statistics.median(found), f"{min(found):,.0f} to {max(found):,.0f}"
        ratio = median / statistics.median(rates[_PLAIN])
        print(f"{name:<18} {median:>7,.0f} events/s ({spread}), {ratio:.2f} of plain")


def _record_bytes(settings: Settings) -> int:
    return int(statistics.median(map(len, samples.latest(settings, Cluster(settings)))))


if __name__ == "__main__":
    main()
