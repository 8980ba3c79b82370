import pytest

# Must come before the import, or failed assertions in these modules show no values.
pytest.register_assert_rewrite("harness", "weights")


@pytest.fixture
def tutti(tmp_path):
    from harness import Tutti

    return Tutti(tmp_path)
