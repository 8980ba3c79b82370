"""The source tree keeps its shape: includes point one way, and each library stays in one folder."""

import graphlib
import re
import shutil
import subprocess
from collections import defaultdict

import pytest

from harness import ROOT

TOP_LEVEL = {
    "CMakeLists.txt",
    "README.md",
    "pyproject.toml",
    "configs",
    "docs",
    "io",
    "launch",
    "runtime",
    "tests",
    "trainer",
}
# The subfolders of each folder, lowest first. One may include those before it, but none in its own tuple.
ORDERS = {
    "": ["runtime", "io", "trainer"],
    "runtime": ["base", "math", "graph", "ops", "passes", "device", "comm", "exec", ("cpu", "cuda", "mpi")],
    "io": ["files", "formats", "console", "samples", "loader", "weights", "checkpoint", "import", "inspect"],
    "trainer": ["model", "spec", "compile", "run", "infer", "diagnostics", "api", "cli"],
}
LIBRARIES = {
    "trainer/cli": r"CLI/|CLI11",
    "io": r"(hdf5/.*)?(hdf5|H5)|(zlib|libdeflate|lzf|zstd|zstd_errors|utf8proc)\.h",
    "io/formats/codecs": r"(blosc|bzlib|lz4|lzma)\.h",
    "io/files": r"iconv\.h|unicode/",
    "io/formats/yaml": r"yaml-cpp/",
    "io/formats/onnx_module": r"onnx/|google/protobuf/",
    "io/import": r"(jpeglib|png|zip)\.h",
    "runtime/cpu": r"(.*/)?(blis|cblas|dnnl|hwloc|omp\.h)",
    "runtime/cuda": r"cub/|cuda_|cublas|cudnn|nccl",
    "runtime/mpi": r"(.*/)?mpi\.h",
}
SUFFIXES = {".h", ".hpp", ".inc", ".inl", ".c", ".cc", ".cpp", ".cu", ".cuh"}


def is_ours(header):
    return header.split("/")[0] in ORDERS[""]


def levels_in(folder):
    steps = [step if isinstance(step, tuple) else (step,) for step in ORDERS[folder]]
    return {name: level for level, names in enumerate(steps) for name in names}


@pytest.fixture(scope="module")
def sources():
    paths = [path for top in ORDERS[""] for path in (ROOT / top).rglob("*")]
    found = sorted(str(path.relative_to(ROOT)) for path in paths if path.suffix in SUFFIXES)
    assert found
    return found


@pytest.fixture(scope="module")
def includes(sources):
    """(source, header) pairs."""
    pattern = re.compile(r'^\s*#\s*include\s*["<]([^">]+)', re.MULTILINE)
    return [(source, header) for source in sources for header in pattern.findall((ROOT / source).read_text("utf-8"))]


@pytest.fixture(scope="module")
def crossings(includes):
    """For each folder, the includes from one of its subfolders to another: (user, used, source, header)."""
    found = defaultdict(list)
    for source, header in includes:
        users, useds = source.split("/")[:-1], header.split("/")[:-1] if is_ours(header) else []
        for depth, (user, used) in enumerate(zip(users, useds, strict=False)):
            if user != used:
                found["/".join(users[:depth])].append((user, used, source, header))
                break
    return found


def test_the_top_level_holds_nothing_else():
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("only a git checkout can tell tracked files from local ones")
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=False)
    if listing.returncode != 0:
        pytest.skip(f"git cannot read this checkout: {listing.stderr}")
    entries = {path.split("/")[0] for path in listing.stdout.split("\0") if path}
    assert {entry for entry in entries if not entry.startswith(".")} <= TOP_LEVEL


@pytest.mark.parametrize("folder", ORDERS[""])
def test_every_source_has_a_level(sources, folder):
    assert {source.split("/")[1] for source in sources if source.startswith(f"{folder}/")} == set(levels_in(folder))


def shared_types(text):
    """The full names of the types that a source defines at namespace scope, but for private ones."""
    scopes = []
    for line in text.splitlines():
        if opened := re.match(r"(?:inline )?namespace ?([\w:]*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif (defined := re.match(r"(?:class|struct|enum class) (\w+)( [^;]*)? \{", line)) and all(scopes):
            yield "::".join([*scopes, defined[1]])


def test_no_two_types_have_one_name(sources):
    """The linker would silently give both the destructor of one."""
    homes = defaultdict(set)
    for source in sources:
        for name in shared_types((ROOT / source).read_text("utf-8")):
            homes[name].add(source)
    assert "tutti::io::Variable" in homes
    assert {name: files for name, files in homes.items() if len(files) > 1} == {}


def test_project_includes_start_at_the_root(includes):
    beside = [(source, header) for source, header in includes if ((ROOT / source).parent / header).is_file()]
    assert beside == []
    assert [(source, header) for source, header in includes if ".." in header or header.startswith("tests/")] == []


@pytest.mark.parametrize("folder", ORDERS)
def test_includes_point_down(crossings, folder):
    level = levels_in(folder)
    assert crossings[folder]
    assert [(source, header) for user, used, source, header in crossings[folder] if level[used] >= level[user]] == []


def test_no_folders_include_each_other(crossings):
    """Also those that lie too deep to have an order."""
    graph = graphlib.TopologicalSorter()
    for folder, found in crossings.items():
        for user, used, _, _ in found:
            graph.add(f"{folder}/{user}", f"{folder}/{used}")
    assert list(graph.static_order())  # raises CycleError, which names the folders


@pytest.mark.parametrize("home", LIBRARIES)
def test_libraries_stay_in_their_folder(includes, home):
    users = {source for source, header in includes if not is_ours(header) and re.match(LIBRARIES[home], header)}
    assert users
    assert {source for source in users if not source.startswith(f"{home}/")} == set()
