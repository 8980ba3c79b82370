"""The installed tree after a move, use from another CMake project, completion and the manual page."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest

from harness import PROGRAM, ROOT, Result, Run, Tutti
from jobs import classified, job

BUILD = PROGRAM.parent
# Each sets the shell's variables as it would before Tab, and prints what would be offered.
SHELLS = {
    "bash": """
        source "$0/share/bash-completion/completions/${1##*/}"
        compopt() { echo :files; }
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _tutti
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    "zsh": """
        fpath=($0/share/zsh/site-functions) words=("$@") CURRENT=$# PREFIX=$@[-1]
        compset() { false }
        _files() { print :files }
        _describe() { print -rl -- ${(M)${${(P)2}%%:*}:#$PREFIX*} }
        autoload _tutti && _tutti || true
    """,
}


def run(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, check=False, stdin=subprocess.DEVNULL, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def settings():
    if not (BUILD / "CMakeCache.txt").exists():
        pytest.skip("the program under test is not in a build folder")
    return dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def prefix(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run(settings["CMAKE_COMMAND"], "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def commands(prefix):
    """The flags and subcommands that --help lists, for each command."""
    found = {}
    waiting = [()]
    while waiting:
        words = waiting.pop()
        text = run(prefix / "bin/tutti", *words, "--help")
        options, *rest = re.split(r"^subcommands:$", text, flags=re.MULTILINE | re.IGNORECASE)
        flags = re.findall(r"^ {2,10}(?:-\w, *)?(--[\w-]+)", options, re.MULTILINE)
        names = re.findall(r"^  ([a-z][\w-]*)", "".join(rest), re.MULTILINE)
        found[words] = (set(flags), set(names))
        waiting += [(*words, name) for name in names]
    assert "--set" in found["train",][0]
    assert "--label" in found["import", "csv"][0]
    return found


@pytest.fixture(params=SHELLS)
def complete(request, prefix):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    environment = {name: value for name, value in os.environ.items() if name != "TUTTI"}

    def offers(program, *words):
        script = SHELLS[request.param]
        return set(run(request.param, "-fc", script, prefix, prefix / "bin" / program, *words, env=environment).split())

    return offers


def call(tutti, *words, env=None):
    with tutti.start([str(word) for word in words], {"TUTTI": None} | (env or {})) as process:
        return Tutti.finish(process)


def test_the_moved_tree_trains_on_two_ranks(prefix, tutti):
    tutti.write_data(*classified())
    tutti.write_job(job(output="out"))
    (tutti.folder / "link").symlink_to(prefix / "bin/tutti-mpirun")
    words = ["--ranks-per-node", 2, "--mpirun", "--oversubscribe", "train", "job.yaml"]
    assert str(prefix / "bin/tutti") in shlex.split(call(tutti, "./link", "--dry-run", *words).assert_done().stdout)
    call(tutti, "./link", *words).assert_done()
    installed = Run(Result(0, "", ""), tutti.folder / "out")
    assert installed.column("samples", rank=1) == [4, 4, 2] * 2
    for name, values in tutti.train(job()).weights.items():
        assert installed.weights[name] == pytest.approx(values, abs=1e-5)


def test_nothing_installed_leads_back_to_the_build_or_the_first_prefix(prefix):
    files = [path for path in prefix.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert prefix / "bin/tutti" in binaries
    for path in files:
        text = run("readelf", "--dynamic", path) if path in binaries else path.read_text(errors="replace")
        for place in (BUILD, prefix.parent / "first"):
            assert not re.search(rf"(?<![\w.]){re.escape(str(place))}(?![\w-])", text), path


def test_run_files_and_the_manual_are_installed(prefix):
    for source, installed in (("configs", "share/tutti/configs"), ("docs", "share/doc/tutti/docs")):
        assert sorted(os.listdir(prefix / installed)) == sorted(os.listdir(ROOT / source))


def test_every_module_is_installed_and_looked_for_in_the_moved_tree(prefix, tutti):
    folder = next(prefix.glob("lib*/**/cmake"), prefix / "lib/cmake").parent / "tutti"
    built = {path.name for path in BUILD.glob("libtutti_*.so")}
    assert {path.name for path in folder.glob("*")} == built
    if "libtutti_cuda.so" in built:
        assert "libraries: CUDA" in call(tutti, prefix / "bin/tutti", "devices").assert_done().stdout
    else:
        folder.mkdir(parents=True, exist_ok=True)
        assert f"{folder}/libtutti_cuda.so" in call(tutti, prefix / "bin/tutti", "devices").assert_done().stdout


def test_the_slurm_scripts_start_the_installed_program(prefix, tutti):
    scripts = prefix / "share/tutti/slurm"
    for name, text in (("squeue", f"echo '{scripts}/cpu.sbatch'"), ("sinfo", "echo 1 1 1"), ("srun", 'echo "$@"')):
        tutti.write(f"slurm/{name}", f"#!/bin/sh\n{text}\n")
        (tutti.folder / "slurm" / name).chmod(0o755)
    env = {f"SLURM_JOB_{name}": "1" for name in ("ID", "NUM_NODES", "NODELIST", "CPUS_PER_NODE")}
    env |= {"SLURM_NTASKS": None, "SLURM_NTASKS_PER_NODE": None, "PATH": f"{tutti.folder}/slurm:{os.environ['PATH']}"}
    result = call(tutti, scripts / "cpu.sbatch", "job.yaml", env=env).assert_done()
    assert result.stdout.endswith(f" {prefix}/bin/tutti train job.yaml\n")


def test_a_parent_project_keeps_its_own_settings(settings, tmp_path):
    options = [f"-D{name}={settings[name]}" for name in ("CMAKE_CXX_COMPILER", "CMAKE_C_COMPILER")]
    options += [f"-DFETCHCONTENT_SOURCE_DIR_TUTTI={ROOT}", "-DTUTTI_URL=unused", "-DTUTTI_COMMIT=unused"]
    options += ["-DTUTTI_CUDA=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_CXX_FLAGS=", "-DCMAKE_BUILD_TYPE="]
    # Whatever led this build to its libraries.
    options += [f"-D{name}={value}" for name, value in settings.items() if re.search("(_ROOT|_PREFIX_PATH)$", name)]
    options = [option for option in options if not option.startswith("-DCMAKE_ROOT")]
    run(settings["CMAKE_COMMAND"], "-S", ROOT / "tests/install/parent", "-B", tmp_path, *options)

    assert "\nCMAKE_BUILD_TYPE:STRING=\n" in (tmp_path / "CMakeCache.txt").read_text()
    assert not (tmp_path / "CPackConfig.cmake").exists()
    lines = [entry["command"] for entry in json.loads((tmp_path / "compile_commands.json").read_text())]
    flags = {}
    for line in lines:
        words = shlex.split(line)
        flags[re.search(r"CMakeFiles/(\w+)\.dir", line)[1]] = words[1 : words.index("-o")]
    assert flags["bystander"] == []
    assert [flag for flag in flags.get("parent", []) if not re.match("-std=|-isystem|-I|/", flag)] == []
    assert "-O3" in flags["tutti_cpu"]
    assert [target for target in flags if "test" in target] == []


def test_completion_offers_all_that_the_help_lists(complete, commands):
    for words, (flags, names) in commands.items():
        assert complete("tutti", *words, "--") == flags, words
        if names:
            assert complete("tutti", *words, "") == names, words


def test_completion_follows_the_line(complete):
    for line, offers in {
        "tutti trai": "train",
        "tutti train ": ":files",
        "tutti train --set ": "",
        "tutti train --set import --overw": "--overwrite",
        "tutti selftest --device c": "cpu cuda",
        "tutti import tsv table --decimal ": "point comma",
        "tutti import idx --images ": ":files",
        "tutti import idx --images a ": "--help --images --labels --out --overwrite --compress",
        "tutti-mpirun --ranks": "--ranks-per-socket --ranks-per-node",
        "tutti-mpirun --hostfile ": ":files",
        "tutti-mpirun --gpus ": "",
        "tutti-mpirun --gpus 2 --dry-run trai": "train",
        "tutti-mpirun --mpirun --quiet train run.yaml --overw": "--overwrite",
    }.items():
        assert complete(*line.split(" ")) == set(offers.split()), line


def test_completion_inside_a_job_does_not_start_mpi(tutti):
    assert tutti("__complete", "trai", env={"SLURM_STEP_NUM_TASKS": "2"}).assert_done().stdout.startswith("train\t")


def test_the_manual_page_has_all_that_the_help_lists(prefix, commands):
    page = (prefix / "share/man/man1/tutti.1").read_text().replace("\\-", "-")
    opening, *sections = page.split("\n.SS ")
    described = {(): opening} | {tuple(text.split("\n")[0].split()[1:]): text for text in sections}
    assert described.keys() == commands.keys()
    for words, (flags, _) in commands.items():
        assert flags - {"--help"} <= set(re.findall(r"--[a-z][\w-]*", described[words])), words
