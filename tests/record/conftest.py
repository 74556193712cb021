import psycopg
import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.postgres import migrations


@pytest.fixture
def postgres(bare):
    with psycopg.connect(bare.url, autocommit=True) as connection:
        migrations.apply(connection, bare.settings, REFERENCE, 1)
        connection.execute("SET search_path = public")
        yield connection
