import os
import subprocess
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


@pytest.fixture(scope="session")
def failing(tmp_path_factory):
    """Gives the environment in which some calls fail."""
    library = tmp_path_factory.mktemp("failing") / "failing_calls.so"
    source = Path(__file__).with_name("failing_calls.c")
    subprocess.run([os.environ.get("CC", "cc"), "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)

    def environment(call, path, skip=0, count=1):
        fault = {"FAIL_CALL": call, "FAIL_PATH": f"*/{path}", "FAIL_SKIP": str(skip), "FAIL_COUNT": str(count)}
        return fault | {"LD_PRELOAD": str(library)}

    return environment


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
