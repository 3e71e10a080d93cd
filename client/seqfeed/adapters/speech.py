"""Batches of speech in the form that Hugging Face's models take, as NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqfeed.batch import IGNORED, Batch
from seqfeed.errors import JobError

_ENCODER_STRIDE = 2  # Whisper's encoder has one position for so many frames.


def whisper_features(batch: Batch, config: Any) -> NDArray[Any]:
    """Return `input_features` as [rows, bins, frames], for a Whisper with this config."""
    features, bins = batch["input_features"], config.num_mel_bins
    if features.shape[1:] != (frames := _ENCODER_STRIDE * config.max_source_positions, bins):
        raise JobError(
            f"a row of input_features has the shape {features.shape[1:]}, and this Whisper needs "
            f'{frames} frames of {bins} bins; make them with call = "whisper_fbank" and '
            f'args = {{ field = "input_features", bins = {bins} }}'
        )
    return np.ascontiguousarray(features.transpose(0, 2, 1))


def transcripts(batch: Batch, start_token: int | None) -> NDArray[np.int64]:
    """Return `labels`, without a first `start_token`, which the model puts in front by itself."""
    # Joined clips are one utterance, so a later clip's first token is learnt like any other.
    is_real = batch.mask("labels") & (not batch.filler)
    labels = np.where(is_real, batch["labels"].astype(np.int64), IGNORED)
    if start_token is None or not labels.size:
        return labels
    if (labels[:, 1:] == start_token).any():
        raise JobError(
            f"a row of labels has the decoder's start token, {start_token}, after its first place; "
            "give the field no bos, and with [concat], add the prefix in a row transform"
        )
    starts = labels[:, 0] == start_token
    labels[starts, :-1] = labels[starts, 1:]
    labels[starts, -1] = IGNORED
    return labels
