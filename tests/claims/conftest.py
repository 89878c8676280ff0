import pytest
from claims.synthetic_results import SyntheticResults


@pytest.fixture
def synthetic(tmp_path):
    return SyntheticResults(tmp_path)
