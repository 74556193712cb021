import psycopg
import pytest

from pipeline.changes.mapping import REFERENCE
from pipeline.postgres import migrations


@pytest.fixture
def postgres(database):
    with psycopg.connect(database.url, autocommit=True) as connection:
        migrations.apply(connection, database.settings, REFERENCE, 1)
        connection.execute("SET search_path = public")
        yield connection
