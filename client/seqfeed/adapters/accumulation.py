"""Gradient accumulation under trainers that settle it before their first step."""

from seqfeed.errors import JobError
from seqfeed.loader import Loader


def steady_accumulation(loader: Loader, trainer: str) -> int:
    """Return each rank's batches in a step. Raise a JobError if phases change that."""
    per_steps = loader._feed.outline.phase_per_steps
    if len(set(per_steps)) > 1:
        raise JobError(
            f"the job's phases have a per_step of {', '.join(map(str, per_steps))}, and {trainer} "
            "cannot change its gradient accumulation during a run; let the phases change "
            "max_tokens or max_rows instead, or write the loop with batch.ends_step"
        )
    return loader.per_step // loader.world_size
