"""How the three Java servers are launched and configured."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.local.home import write_private

# A brief run ends before Java's optimising compiler would pay off. On its own, the quick one gets
# a code cache of 48 MB, from which Cypher's planner would be evicted.
QUICK = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=240m")
# It also touches most of its heap for the first time, which costs less in huge pages.
BRIEF = (*QUICK, *["-XX:+UseTransparentHugePages"] * (sys.platform == "linux"))
SMALL_HEAP = ("-XX:+UseSerialGC", "-Xms256m", "-Xmx1g")


@dataclass(frozen=True)
class Jvm:
    java_home: Path
    jars: Path

    def command(self, server: str, *arguments: str) -> list[str]:
        return [
            str(self.java_home / "bin" / "java"),
            "-Djava.net.preferIPv4Stack=true",
            "-XX:+ExitOnOutOfMemoryError",
            "-XX:-UsePerfData",
            # Verifying the released jars again at every start costs a fifth of the time.
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
            "-cp",
            str(self.jars / server / "lib" / "*"),
            *arguments,
        ]


def write_properties(path: Path, settings: Mapping[str, object]) -> None:
    write_private(path, "".join(f"{key}={value}\n" for key, value in settings.items()))
