"""Any amount of speech, cut from a few recordings, and the jobs that read it."""

from pathlib import Path

import numpy as np

RATE = 16_000
SHIFT = RATE // 100  # Samples from one frame to the next.
BINS = 80
BATCH_SAMPLES = 200 * RATE

_WAVEFORMS = f"""
[fields.audio]
type = "audio"

[sources.speech]
files = "train.tsv"

[batch]
max_tokens = {BATCH_SAMPLES}
"""
# Lhotse counts on a frame for each 10 ms, so nobody snips the edges.
_FBANK = f"""
[[transform]]
call = "fbank"
args = {{ field = "audio", bins = {BINS}, snip_edges = false }}
"""


def write_corpus(clips: Path, folder: Path, hours: float, suffix: str) -> np.ndarray:
    """Utterances of 2 to 20 s, each a stretch of all the clips end to end. Gives their lengths."""
    # Here, since the peers' venv imports this module too.
    import soundfile
    import soxr

    recordings = [soundfile.read(path, dtype="float32") for path in sorted(clips.rglob("*.wav"))]
    if not recordings:
        raise SystemExit(f"{clips} holds no .wav files")
    speech = np.concatenate([soxr.resample(samples, rate, RATE) for samples, rate in recordings])
    speech = np.resize(speech.clip(-1, 1) * 32767, max(len(speech), 40 * RATE)).astype(np.int16)
    folder.mkdir(exist_ok=True)
    rng, lengths, total = np.random.default_rng(0), {}, 0
    while total < hours * 3600 * RATE:
        name, length = f"{len(lengths)}.{suffix}", int(rng.integers(2 * RATE, 20 * RATE))
        soundfile.write(folder / name, speech[rng.integers(len(speech) - length) :][:length], RATE)
        lengths[name] = length
        total += length
    lines = [f"{name}\t{length}\n" for name, length in lengths.items()]
    (folder / "train.tsv").write_text("".join(["audio\tsamples\n", *lines]))
    (folder / "waveforms.toml").write_text(_WAVEFORMS)
    (folder / "fbank.toml").write_text(_WAVEFORMS + _FBANK)
    return np.array(list(lengths.values()))


def read_lengths(folder: Path) -> dict[Path, int]:
    rows = [line.split("\t") for line in (folder / "train.tsv").read_text().splitlines()[1:]]
    return {folder / name: int(samples) for name, samples in rows}


def frames_of(samples: np.ndarray) -> np.ndarray:
    return (samples + SHIFT // 2) // SHIFT
