from concurrent.futures import Future
from types import SimpleNamespace
from unittest import mock

import pytest
from confluent_kafka import OFFSET_INVALID

from pipeline.errors import TryLater
from pipeline.settings import Settings
from pipeline.stream.cluster import Cluster


def test_an_offset_that_kafka_did_not_give_is_an_outage_and_no_loss_of_records():
    cluster, answer = Cluster(Settings(kafka_bootstrap_servers="127.0.0.1:1")), Future()
    answer.set_result(SimpleNamespace(offset=OFFSET_INVALID))
    admin = mock.Mock(list_offsets=lambda wanted, **_: dict.fromkeys(wanted, answer))
    with mock.patch.object(cluster, "_admin", admin), pytest.raises(TryLater, match="not say yet"):
        cluster.ends([0])
