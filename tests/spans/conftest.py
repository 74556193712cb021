from contextlib import nullcontext

import psycopg
import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.postgres import migrations
from pipeline.postgres.connection import connect
from pipeline.spans.intake import Intake


@pytest.fixture
def tables(database):
    with psycopg.connect(database.url, autocommit=True) as connection:
        migrations.apply(connection, database.settings, REFERENCE, 1)
    database.sql("SET search_path = lineage")
    return database


@pytest.fixture
def intake(tables):
    with connect(tables.settings) as connection:
        yield Intake(tables.settings, lambda: nullcontext(connection))
