"""All ranks must run one build of Tutti, be it the program or the library in any host program."""

import pytest

from harness import PROGRAM, command
from hosts import BUILD, built
from jobs import classified, job

# The header of an ELF note that holds a build id of 20 bytes.
BUILD_ID_NOTE = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0"


@pytest.fixture(autouse=True)
def files(tutti):
    tutti.write_data(*classified())
    tutti.write_job(job(output="out"))


def another_build(path, folder):
    """A copy that differs in its build id."""
    content = bytearray(path.read_bytes())
    content[content.index(BUILD_ID_NOTE) + len(BUILD_ID_NOTE)] ^= 1
    copy = folder / path.name
    copy.write_bytes(content)
    copy.chmod(0o755)
    return copy


def run_pair(tutti, first, second):
    launcher = command(mpirun=["--oversubscribe"])[:-1]
    with tutti.start([str(word) for word in (*launcher, *first, ":", "-n", 1, *second)]) as process:
        return tutti.finish(process)


def test_two_builds_of_the_program_are_refused(tutti):
    other = another_build(PROGRAM, tutti.folder)
    run_pair(tutti, [PROGRAM, "train", "job.yaml"], [other, "train", "job.yaml"]).assert_error("the build of Tutti")


def test_two_host_programs_may_train_together(tutti):
    host = built("tutti_training_host")
    result = run_pair(tutti, [host, "train"], [another_build(host, tutti.folder), "train"]).assert_done()
    assert result.stdout.count("of 2: finished out") == 2


def test_one_host_program_with_two_builds_of_the_library_is_refused(tutti):
    host = built("tutti_training_host")
    library = another_build(BUILD / "libtutti.so.0", tutti.folder)
    result = run_pair(tutti, [host, "train"], ["env", f"LD_LIBRARY_PATH={library.parent}", host, "train"])
    refusals = [line for line in result.assert_done().stdout.splitlines() if line.startswith("result bad input")]
    assert ["the build of Tutti" in line for line in refusals] == [True, True]
