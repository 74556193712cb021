import pytest

from tests.support.history import Tenant, keeping


@pytest.fixture(scope="module")
def kept(stack):
    with keeping(stack) as rig:
        yield rig


@pytest.fixture
def shop(kept):
    """Two refunds that went ahead after a denial, and a checkpoint that is held elsewhere."""
    tenant = Tenant(kept)
    tenant.links = [tenant.refund(flow) for flow in ("f", "g")]
    assert tenant.checkpoint() == 6
    return tenant
