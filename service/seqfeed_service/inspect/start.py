"""Where `peek` and `cat` start: at an epoch, at a saved state, or at a step."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from seqfeed.errors import Error, StateError
from seqfeed.loader import Loader
from seqfeed.state import from_state
from seqfeed.warner import warn
from seqfeed_service.plan.window_plan import WindowPlan

_STATE_BYTES_MAX = 256 << 20  # The Trainer's file also holds the whole run's log.


class Start(NamedTuple):
    epoch: int | None
    state: dict[str, Any] | None
    step: int | None
    per_step: int | None  # The state was saved with this one, so that its steps come out the same.

    @staticmethod
    def of(epoch: int | None, state_file: Path | None, step: int | None) -> "Start":
        if epoch is not None and (state_file or step is not None):
            raise Error(
                "--epoch does not go with --state or --step, which say the epoch themselves"
            )
        if state_file is None:
            return Start(epoch, None, step, None)
        state = _read_state(state_file)
        try:
            position, saved_step = from_state(state)
            plan = WindowPlan.unpack(position.plan) if position.plan else None
        except StateError as refusal:
            raise StateError(f"{state_file}: {refusal}") from None
        if step is not None and step < saved_step:
            raise Error(
                f"--step {step} lies before {state_file}, which is at step {saved_step}; give an "
                "earlier state, or none"
            )
        return Start(None, state, step, plan.settings.per_step if plan else None)

    def go(self, loader: Loader) -> None:
        if self.epoch is not None:
            loader.set_epoch(self.epoch)
        if self.state:
            try:
                loader.load_state_dict(self.state)
            except StateError as refusal:
                raise _reworded(refusal, "give the job as it was when that was saved") from None
        if self.step is not None:
            loader.skip(max(self.step - loader.state_dict()["step"], 0))
        if loader.finished:
            steps = "" if self.epoch else f", after {loader.state_dict()['step']:,} steps"
            raise Error(f"the job's last phase has already ended, in epoch {loader.epoch}{steps}")
        if not (self.epoch is not None or loader._has_next()):
            next(iter(loader), None)  # It stands at an epoch's end, and the next step is wanted.


def go_on(
    loader: Loader,
    state: dict[str, Any],
    path: Path,
    stop_epoch: int | None,
    *,
    allow_changes: bool,
) -> None:
    """Go to the state that an earlier `cat` has saved in `path`."""
    try:
        loader.load_state_dict(state, "now" if allow_changes else False)
    except StateError as refusal:
        advice = "give the job as it was, or remove the file to start again"
        if not allow_changes:
            advice += "; to go on with other weights, sources or batches, add --allow-changes"
        why = _reworded(refusal, advice)
        raise StateError(f"{path}: {why}") from None
    if loader.finished or (stop_epoch is not None and loader.epoch >= stop_epoch):
        warn(f"{path} stands at the end, so nothing is left to write; remove it to start again")


def _reworded(refusal: StateError, advice: str) -> StateError:
    """Replace the advice to pass `allow_changes`, which is for a trainer's code."""
    if "allow_changes" not in (why := str(refusal)):
        return refusal
    cause = re.split(r"\. To go on|; restore its files", why)[0]
    return StateError(f"{cause}; {advice}")


def _read_state(path: Path) -> Any:
    try:
        with path.expanduser().open("rb") as file:
            content = file.read(_STATE_BYTES_MAX + 1)
        if len(content) > _STATE_BYTES_MAX:
            raise Error(f"{path} is over {_STATE_BYTES_MAX >> 20} MiB, too large for a state")
        state = json.loads(content)
    except OSError as fault:
        raise Error(f"cannot read the state {path}: {fault.strerror}") from None
    except (ValueError, RecursionError):
        raise Error(
            f"{path} is not JSON; write a state with json.dump(loader.state_dict(), file)"
        ) from None
    # The Hugging Face Trainer keeps the state within its trainer_state.json.
    callbacks = state.get("stateful_callbacks") if isinstance(state, dict) else None
    return callbacks.get("seqfeed", state) if isinstance(callbacks, dict) else state
