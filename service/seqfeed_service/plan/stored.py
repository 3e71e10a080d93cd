"""What all that a plan holds has in common.

Plans are stored in users' checkpoints. So a field is never removed or given another meaning, a new
one has a default, and a renamed one keeps its stored name in `_STORED_NAMES`. Plans come from
readers, so they hold no path and no code.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Natural = Annotated[int, Field(ge=0, lt=1 << 62)]
_STORED_NAMES = {
    "batch_groups": "lanes",
    "earlier_cuts": "cuts",
    "end_offsets": "ends",
    "epoch_start": "start",
    "fingerprints": "marks",
    "mix_changed_at": "origin",
    "next_window_at": "offset",
    "offsets": "places",
    "settings": "rules",
    "stretches": "legs",
    "subset": "span",
}


class Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: _STORED_NAMES.get(name, name),
        populate_by_name=True,
    )
