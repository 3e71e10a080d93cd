"""The rank and world size that a launcher has left in the environment.

Variables are inherited, so a process may hold those of several launchers, or of one that started
only the shell that it was typed into.
"""

import os
import re

from seqfeed.errors import JobError
from seqfeed.warner import warn

_TORCH = ("RANK", "WORLD_SIZE")
_PMI = ("PMI_RANK", "PMI_SIZE")  # MPICH and Intel MPI.
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
# The innermost launcher comes first: srun may start mpirun, and either may start torchrun.
_LAUNCHERS = (
    _TORCH,
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH 2.
    ("MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"),  # Later releases of MVAPICH.
    _PMI,
    _SLURM,
)
# These show that a process is one of several, but not of how many.
_RANKS_WITHOUT_SIZE = ("LOCAL_RANK", "MPI_LOCALRANKID", "PALS_RANKID", "PMI_ID", "PMIX_RANK")
_ADVICE = "pass rank and world_size to seqfeed"


def launched_rank() -> tuple[int, int]:
    """Return the rank and world size that the innermost launcher has set, or else 0 and 1."""
    present = [names for names in _LAUNCHERS if _is_present(names)]
    if present and present[0] != _SLURM:
        found = _read(present[0])
        if present[0] == _TORCH and len(present) > 1:
            _warn_of_conflict(found, present[1])
        return found
    # With PMI_ID, the tasks of Slurm's step are the proxies of `mpirun -pmi-port`.
    in_step = present and "PMI_ID" not in os.environ
    if in_step and (found := _read(_SLURM))[1] > 1 and _is_slurm_task(*found):
        return found
    for name in _RANKS_WITHOUT_SIZE:
        if re.fullmatch(r"[1-9]\d*", os.environ.get(name, "")):
            raise JobError(
                f"the environment has {_shown((name,))}, so this process is one of several, but "
                f"no world size; set RANK and WORLD_SIZE, or {_ADVICE}"
            )
    return 0, 1


def _is_present(names: tuple[str, str]) -> bool:
    if names == _SLURM:
        # A batch script also has SLURM_PROCID, though it is one process; only srun sets a step.
        return names[1] in os.environ
    if names == _PMI and _is_present(_SLURM) and "MPI_LOCALNRANKS" not in os.environ:
        # `srun --mpi=pmi2` repeats its own numbers under these names, also for a shell.
        return any(
            os.environ[ours] != os.environ.get(slurms)
            for ours, slurms in zip(_PMI, _SLURM, strict=True)
            if ours in os.environ
        )
    return any(name in os.environ for name in names)


def _read(names: tuple[str, str]) -> tuple[int, int]:
    try:
        rank, world_size = int(os.environ[names[0]]), int(os.environ[names[1]])
    except (KeyError, ValueError):
        raise JobError(f"the environment has {_shown(names)}; set both to whole numbers") from None
    if not 0 <= rank < world_size:
        raise JobError(
            f"the environment has {_shown(names)}, but ranks count from 0 and stay below the "
            f"world size; correct them, or {_ADVICE}"
        )
    return rank, world_size


def _shown(names: tuple[str, ...]) -> str:
    return " and ".join(f"{name}={os.environ.get(name)!r}" for name in names)


def _warn_of_conflict(inner: tuple[int, int], outer: tuple[str, str]) -> None:
    """Warn if RANK may be left over from a container or batch script, and so the same in all."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return
    try:
        other = _read(outer)
    except JobError:
        return
    # A launcher inside each of the outer one's processes would have made the world larger.
    if other == inner or other[1] < inner[1]:
        return
    if outer != _SLURM or _is_slurm_task(*other):
        warn(
            f"the environment has {_shown(_TORCH)}, but also {_shown(outer)}; seqfeed goes by the "
            f"first two. Unset them if they are left over, or else {_ADVICE}"
        )


def _is_slurm_task(rank: int, world_size: int) -> bool:
    """Return whether the other tasks of Slurm's step run this program too.

    `srun --pty bash` gives its terminal to task 0, and the other shells end at once. All that is
    typed there inherits the step's variables, even a later `srun` or `sbatch`, so the variables
    cannot tell these cases apart. Slurm does set SLURM_TASK_PID anew each time, so this looks at
    that process.
    """
    if rank > 0:
        return True
    pid, has_pty = os.environ.get("SLURM_TASK_PID", "none"), "SLURM_PTY_PORT" in os.environ
    status = _of_process(pid, "stat").rpartition(")")[2].split()
    if not status:  # A container may hide it.
        if has_pty:
            warn(
                f"this process descends from `srun --pty` with {world_size} tasks; seqfeed takes "
                f"it to run alone, and gives it all the data. If it has peers, {_ADVICE}"
            )
        return not has_pty
    parent, group, _, terminal = status[1:5]
    if "/slurm_script\0" in _of_process(pid, "cmdline"):
        return False
    if ".batch]" in _of_process(parent, "cmdline"):  # The script has ended in `exec`.
        return False
    if not has_pty or terminal == "0":
        return True
    if int(group) != os.getpgrp():  # An interactive shell gives each command a group of its own.
        return False
    warn(
        f"`srun --pty` started {world_size} tasks, so this process gets 1/{world_size} of the "
        "data. If it runs alone, pass rank=0 and world_size=1 to seqfeed"
    )
    return True


def _of_process(pid: str, file: str) -> str:
    try:
        with open(f"/proc/{pid}/{file}", errors="replace") as opened:
            return opened.read()
    except OSError:
        return ""
