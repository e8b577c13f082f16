import pytest

from sparsescope.isolation import warm_children


@pytest.fixture(scope="module", autouse=True)
def shared_children():
    with warm_children():
        yield
