"""The rank that launchers' variables give. tests/client/test_launchers.py runs the real ones."""

import os
from unittest import mock

import pytest

import seqfeed
from seqfeed.ranks import find_rank


def pair(rank_name, size_name):
    return lambda rank, size: {rank_name: str(rank), size_name: str(size)}


torch = pair("RANK", "WORLD_SIZE")
open_mpi = pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
pmi = pair("PMI_RANK", "PMI_SIZE")
slurm = pair("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
PTY = {"SLURM_PTY_PORT": "40000"}


def found(environment, rank=None, world_size=None):
    with mock.patch.dict(os.environ, environment, clear=True):
        return find_rank(rank, world_size, None)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (open_mpi(2, 4), (2, 4)),
        (pmi(2, 4), (2, 4)),
        (pair("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE")(2, 4), (2, 4)),
        (pair("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE")(2, 4), (2, 4)),
        # mpirun starts one service a node through srun.
        (open_mpi(5, 16) | slurm(0, 2) | pmi(0, 2), (5, 16)),
        (pmi(5, 16) | slurm(0, 2), (5, 16)),
        (pmi(0, 8) | {"MPI_LOCALNRANKS": "8"} | slurm(0, 8) | PTY, (0, 8)),
        ({"PMI_RANK": "3"} | slurm(3, 8), (3, 8)),
        (slurm(3, 8) | PTY, (3, 8)),
        (slurm(0, 1) | PTY, (0, 1)),
        (torch(5, 16) | open_mpi(0, 2), (5, 16)),
        (torch(3, 8) | slurm(3, 8), (3, 8)),
        (torch(1, 2) | {"TORCHELASTIC_RUN_ID": "none"} | slurm(3, 8), (1, 2)),
        (torch(1, 2) | {"PMI_RANK": "1"}, (1, 2)),
        ({"LOCAL_RANK": "0"}, (0, 1)),
        ({"LOCAL_RANK": "-1"}, (0, 1)),
    ],
)
def test_the_innermost_launcher_gives_the_rank(environment, expected):
    assert found(environment) == expected


@pytest.mark.parametrize(
    ("environment", "expected", "words"),
    [
        (torch(0, 1) | open_mpi(2, 4), (0, 1), "but also OMPI_COMM_WORLD_RANK='2'"),
        (torch(0, 8) | slurm(3, 8), (0, 8), "but also SLURM_PROCID='3'"),
        (slurm(0, 8) | PTY, (0, 1), "gives it all the data"),
        (slurm(0, 8) | pmi(0, 8) | PTY, (0, 1), "gives it all the data"),
    ],
)
def test_a_rank_in_doubt_warns_unless_it_is_given(environment, expected, words):
    with pytest.warns(UserWarning, match=words):
        assert found(environment) == expected
    assert found(environment, 1, 2) == (1, 2)


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"OMPI_COMM_WORLD_RANK": "1"}, "OMPI_COMM_WORLD_SIZE=None"),
        ({"PMI_SIZE": "4"}, "PMI_RANK=None"),
        (pmi("", 4), "whole numbers"),
        (torch(4, 4), "RANK='4' and WORLD_SIZE='4'"),
        ({"LOCAL_RANK": "1"}, "LOCAL_RANK='1', so this process is one of several"),
        ({"PMIX_RANK": "10"}, "no world size"),
        ({"PMI_ID": "1"} | slurm(0, 1), "no world size"),
        ({"PMI_ID": "5"} | slurm(1, 2), "no world size"),
    ],
)
def test_variables_that_give_no_rank_are_refused(environment, words):
    with pytest.raises(seqfeed.JobError, match=words):
        found(environment)
