"""The source tree keeps its shape: includes point one way, and each library stays in one folder."""

import re
import shutil
import subprocess

import pytest

from harness import ROOT

TOP_LEVEL = {"CMakeLists.txt", "README.md", "configs", "docs", "io", "launch", "runtime", "tests", "trainer"}
# A folder may include itself and any folder of a lower level.
LEVELS = {
    "runtime/base": 0,
    "runtime/math": 1,
    "runtime/graph": 2,
    "runtime/ops": 3,
    "runtime/device": 4,
    "runtime/plan": 5,
    "runtime/cpu": 6,
    "runtime/cuda": 6,
    "runtime/mpi": 6,
    "io": 7,
    "trainer": 8,
}
LIBRARIES = {
    "trainer": r"yaml-cpp/|CLI/|CLI11",
    "io": r"(hdf5/.*)?(hdf5|H5)|(zlib|libdeflate|lzf|zstd|zstd_errors|jpeglib|png)\.h",
    "runtime/cpu": r"(.*/)?(blis|cblas|dnnl|hwloc|omp\.h)",
    "runtime/cuda": r"cub/|cuda_|cublas|cudnn|nccl",
    "runtime/mpi": r"(.*/)?mpi\.h",
}
SUFFIXES = {".h", ".hpp", ".inc", ".inl", ".c", ".cc", ".cpp", ".cu", ".cuh"}


def folder_of(path):
    return next((folder for folder in LEVELS if path.startswith(f"{folder}/")), None)


@pytest.fixture(scope="module")
def sources():
    paths = [path for top in ("runtime", "io", "trainer") for path in (ROOT / top).rglob("*")]
    found = sorted(str(path.relative_to(ROOT)) for path in paths if path.suffix in SUFFIXES)
    assert found
    return found


@pytest.fixture(scope="module")
def includes(sources):
    """(source, header) pairs."""
    pattern = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
    return [(source, header) for source in sources for header in pattern.findall((ROOT / source).read_text("utf-8"))]


def test_the_top_level_holds_nothing_else():
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("only a git checkout can tell tracked files from local ones")
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=False)
    if listing.returncode != 0:
        pytest.skip(f"git cannot read this checkout: {listing.stderr}")
    entries = {path.split("/")[0] for path in listing.stdout.split("\0") if path}
    assert {entry for entry in entries if not entry.startswith(".")} <= TOP_LEVEL


def test_every_source_has_a_level(sources):
    assert [source for source in sources if folder_of(source) is None] == []


def test_project_includes_start_at_the_root(includes):
    beside = [(source, header) for source, header in includes if ((ROOT / source).parent / header).is_file()]
    assert beside == []
    assert [(source, header) for source, header in includes if ".." in header or header.startswith("tests/")] == []


def test_includes_point_down(includes):
    pairs = [(source, header, folder_of(source), folder_of(header)) for source, header in includes]
    across = [pair for pair in pairs if pair[2] and pair[3] and pair[2] != pair[3]]
    assert across
    assert [(source, header) for source, header, user, used in across if LEVELS[used] >= LEVELS[user]] == []


@pytest.mark.parametrize("home", LIBRARIES)
def test_libraries_stay_in_their_folder(includes, home):
    users = {source for source, header in includes if not folder_of(header) and re.match(LIBRARIES[home], header)}
    assert users
    assert {source for source in users if folder_of(source) != home} == set()
