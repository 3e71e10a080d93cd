"""The rank that a process finds under the real mpirun and srun, and in Slurm's shells."""

import json
import shlex
import shutil
import sys

import pytest

from support.namespaces import needs_namespaces
from support.slurm import after_running, needs_slurm

pytestmark = [
    pytest.mark.slow,
    needs_namespaces,
    needs_slurm,
    pytest.mark.skipif(
        not all(map(shutil.which, ("mpirun.openmpi", "mpirun.mpich"))),
        reason="needs tests/setup/mpi.sh",
    ),
]

REPORT = """
import json, sys, warnings
from seqfeed.ranks import find_rank

with warnings.catch_warnings(record=True) as caught:
    found = find_rank(None, None, None)
with open(sys.argv[1] + ".jsonl", "a") as log:
    print(json.dumps([*found, len(caught)]), file=log)
"""
ALONE, TWO = [[0, 1, 0]], [[0, 2, 0], [1, 2, 0]]  # Rank, world size and warnings.
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2"


def on_terminal(command):
    return f"script -qec '{command}' /dev/null"


def typed(line, shell="srun -n2 --pty bash --norc"):
    """The keys wait for the prompt, since srun discards any that come earlier."""
    keys = f"(until rm prompt 2>/dev/null; do sleep 0.1; done; echo {shlex.quote(line + '; exit')})"
    return f"{keys} | PROMPT_COMMAND='touch prompt' {on_terminal(shell)}"


# In each, {} stands for the process that reports.
CASES = {
    "open-mpi": (OPEN_MPI + " {}", TWO),
    "mpich": ("mpirun.mpich -n 2 {}", TWO),
    "srun": ("srun -n2 {}", TWO),
    "srun-pmi2": ("srun -n2 --mpi=pmi2 {}", TWO),
    "srun-wrapper": ("srun -n2 bash -c 'timeout 60 {}; true'", TWO),
    "srun-pty": (on_terminal("srun -n2 --pty {}"), [[0, 2, 1], [1, 2, 0]]),
    "salloc": ("salloc -n2 {}", ALONE),
    "sbatch": ("sbatch --wait -n2 --wrap '{}'", ALONE),
    "mpich-in-sbatch": ("sbatch --wait -n2 --wrap 'mpirun.mpich {}'", TWO),
    "shell": (typed("{}", "srun -n8 --pty bash --norc"), ALONE),
    "shell-pmi2": (typed("{}", "srun -n2 --mpi=pmi2 --pty bash --norc"), ALONE),
    "srun-in-shell": (typed("srun --overlap -n2 {} </dev/null"), TWO),
    "open-mpi-in-shell": (typed(OPEN_MPI + " {} </dev/null"), TWO),
    "sbatch-in-shell": (typed("sbatch -n2 --wrap '{}'"), ALONE),
    "exec-in-sbatch-in-shell": (typed("sbatch -n2 --wrap 'exec {}'"), ALONE),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    report = tmp_path_factory.mktemp("launchers") / "report.py"
    report.write_text(REPORT)
    lines = [line.format(f"{sys.executable} {report} {name}") for name, (line, _) in CASES.items()]
    lines.append('while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done')
    with after_running("bash", "-ec", "\n".join(lines), SHELL="/bin/bash") as folder:
        return {
            log.stem: sorted(map(json.loads, log.read_text().splitlines()))
            for log in folder.glob("*.jsonl")
        }


@pytest.mark.parametrize("name", CASES)
def test_each_process_finds_its_rank(reports, name):
    assert reports[name] == CASES[name][1]
