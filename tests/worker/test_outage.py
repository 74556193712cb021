"""In a process of its own, since the client's fault is an abort."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ASK_ACROSS_AN_OUTAGE = """
import os
from pipeline.errors import TryLater
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster
from tests.support.proxy import Proxy

with Proxy(int(os.environ["LINEAGE_KAFKA_BOOTSTRAP_SERVERS"].split(":")[1])) as proxy:
    settings = Settings(name="outage", kafka_bootstrap_servers=f"127.0.0.1:{proxy.port}")
    proxy.refuse()
    asking, resetting = Cluster(settings), Cluster(settings)
    print(resetting.reset_offsets({0: 0}))
    try:
        asking.members()
    except TryLater as error:
        print(str(error)[:21])
    proxy.admit()
    print(asking.members(), resetting.members())
"""


@pytest.mark.extra
def test_a_question_about_the_group_that_timed_out_does_no_harm_when_kafka_returns(stack):
    command = [sys.executable, "-c", ASK_ACROSS_AN_OUTAGE]
    root, env = Path(__file__).parents[2], os.environ | stack.env()
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == ["False", "Kafka does not answer", "[] []"]
