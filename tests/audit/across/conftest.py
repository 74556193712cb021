import pytest

from tests.support.asking import auditors


@pytest.fixture(scope="module")
def auditor(shared):
    with auditors(shared) as made:
        yield made
