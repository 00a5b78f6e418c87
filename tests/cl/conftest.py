import pytest

from armpy.backends.registry import find_backend
from tests.conftest import skip_outside_ci


@pytest.fixture(autouse=True)
def device():
    """The default device. Tests may patch its limits."""
    if reason := find_backend("cl").why_unavailable():
        skip_outside_ci(reason)
    from armpy.backends.cl.devices import choose_device

    return choose_device(None, None)
