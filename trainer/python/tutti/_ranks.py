"""Finds this process's place in a job that PyTorch, an MPI launcher or Slurm has started."""

import math
import os
from typing import NamedTuple

import torch.distributed

# The rank, the number of ranks, and how many of them are on this node. The innermost launcher comes first.
VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)


class Place(NamedTuple):
    rank: int
    ranks: int
    local_ranks: int


def _from_variables() -> Place:
    variables = os.environ
    nodes = int(variables.get("SLURM_STEP_NUM_NODES", "1"))
    # A batch script is told of all its job's tasks, but is not one of them.
    tasks = "SLURM_STEP_NUM_TASKS" if "SLURM_JOB_NODELIST" in variables else "SLURM_NTASKS"
    for rank, ranks, local_ranks in (*VARIABLES, ("SLURM_PROCID", tasks, "")):
        if rank in variables and ranks in variables:
            count = int(variables[ranks])
            return Place(int(variables[rank]), count, int(variables.get(local_ranks, math.ceil(count / nodes))))
    return Place(0, 1, 1)


def find_place() -> Place:
    place = _from_variables()
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return place
    ranks = torch.distributed.get_world_size()
    return Place(torch.distributed.get_rank(), ranks, place.local_ranks if place.ranks == ranks else ranks)
