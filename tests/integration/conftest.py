import sys
from pathlib import Path

import pytest

# What tests/fetch-python-tools.sh installs.
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
sys.path.append(str(Path(__file__).resolve().parents[2] / "build-tools" / "lib" / PYTHON / "site-packages"))

# Must come before the import, or failed assertions in these modules show no values.
pytest.register_assert_rewrite("browser", "harness", "weights")


@pytest.fixture
def tutti(tmp_path):
    from harness import Tutti

    return Tutti(tmp_path)
