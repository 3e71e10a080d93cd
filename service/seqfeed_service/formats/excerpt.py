"""What a speech format gives for a clip: where its recording lies, and what of that counts.

A lazy field reads it. So a format's reader never opens a recording.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Excerpt:
    path: str  # It is as the manifest writes it.
    # The times are seconds of the recording at its `speed`. The field parses them.
    offset: Any = None
    duration: Any = None
    end: Any = None
    channel: int | None = None  # It counts the file's channels from 0. None means all of them.
    rate: int | None = None  # The recording is resampled to this, unless the field has its own.
    speed: float = 1
    members: tuple[str, ...] = ()  # If the path is a tar archive, the names that it may have there.
    byte: int = 0  # If the path is a Kaldi archive, where the recording starts in it.
    folder: str = ""  # Without a `root`, the path counts from here, as seen from the manifest.
    is_beside: bool = False  # The file belongs to the manifest, so no `root` applies to it.
