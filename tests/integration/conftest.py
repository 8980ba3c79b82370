import sys
from pathlib import Path

import pytest

# What tests/fetch-python-tools.sh installs.
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
sys.path.append(str(Path(__file__).resolve().parents[2] / "build-tools" / "lib" / PYTHON / "site-packages"))

# Must come before the import, or failed assertions in these modules show no values.
pytest.register_assert_rewrite("browser", "harness", "pages", "weights")


@pytest.fixture
def tutti(tmp_path):
    from harness import Tutti

    return Tutti(tmp_path)


@pytest.fixture(scope="module")
def browser():
    from browser import chromium

    with chromium() as opened:
        yield opened


@pytest.fixture
def show(tutti, browser):
    """Reports on a folder, and opens the page."""
    from pages import open_page

    def report(folder="out", *flags, **view):
        tutti("report", folder, *flags).assert_done()
        return open_page(browser, tutti.folder / folder / "report.html", **view)

    return report
