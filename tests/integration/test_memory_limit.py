"""A job stays within its control group's limit, or is refused before it trains."""

import numpy as np
import pytest

from jobs import classified
from limits import MIB, attempt_within, can_pretend, least_limit, wide

pytestmark = pytest.mark.skipif(not can_pretend(), reason="needs root, and the unified hierarchy of control groups")


def test_a_job_fits_the_least_limit_that_it_accepts_and_its_loader_yields(tutti):
    tutti.write_data(np.zeros((30_000, 1024), np.float32), np.zeros(30_000, int))
    config = wide(1536)
    limit = least_limit(tutti, config, ranks=2)
    result, peak = attempt_within(tutti, config, limit, ranks=2)
    result.assert_done()
    assert 0.6 * limit < peak <= limit


def test_the_checkpoints_copy_and_the_use_of_others_count(tutti):
    tutti.write_data(*classified())
    config = wide(1536, checkpoint=False)
    limit = least_limit(tutti, config)
    attempt_within(tutti, wide(1536), limit)[0].assert_error("does not fit in memory", "checkpoint's copy")
    attempt_within(tutti, config, limit, others=40 * MIB)[0].assert_error("does not fit in memory")
    assert not (tutti.folder / "out" / "metrics").exists()
    attempt_within(tutti, config, limit)[0].assert_done()
