"""Hours of speech with `fbank`, beside a torch DataLoader that does the same.

python benchmarks/speech.py CLIPS
"""

import argparse
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import kaldi_native_fbank as knf
import numpy as np
import psutil
import soundfile
import soxr
import torch

import seqfeed
from harness import daemon, prepare, print_table, ratios, scratch_folder, spread, timed
from seqfeed_service.fields.audio.fbank import log_mel

RATE = 16_000
BINS = 80
BATCH_SAMPLES = 200 * RATE
JOB = f"""
[fields.audio]
type = "audio"

[sources.speech]
files = "train.tsv"

[batch]
max_tokens = {BATCH_SAMPLES}
"""
FBANK = """
[[transform]]
call = "fbank"
args = { field = "audio" }
"""


def write_corpus(clips: Path, folder: Path, hours: float, suffix: str) -> dict[Path, int]:
    """Utterances of 2 to 20 s, each a stretch of all the clips end to end; and their lengths."""
    recordings = [soundfile.read(path, dtype="float32") for path in sorted(clips.rglob("*.wav"))]
    if not recordings:
        raise SystemExit(f"{clips} holds no .wav files")
    speech = np.concatenate([soxr.resample(samples, rate, RATE) for samples, rate in recordings])
    speech = np.resize(speech.clip(-1, 1) * 32767, max(len(speech), 40 * RATE)).astype(np.int16)
    rng, lengths, total = np.random.default_rng(0), {}, 0
    while total < hours * 3600 * RATE:
        path, length = folder / f"{len(lengths)}.{suffix}", int(rng.integers(2 * RATE, 20 * RATE))
        soundfile.write(path, speech[rng.integers(len(speech) - length) :][:length], RATE)
        lengths[path] = length
        total += length
    (folder / "train.tsv").write_text("audio\n" + "".join(f"{path.name}\n" for path in lengths))
    return lengths


def kaldi_fbank(samples: np.ndarray) -> np.ndarray:
    options = knf.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, BINS
    computer = knf.OnlineFbank(options)
    computer.accept_waveform(RATE, samples * 32768)
    computer.input_finished()
    return np.stack([computer.get_frame(n) for n in range(computer.num_frames_ready)])


class Utterances(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], fbank: Callable[[np.ndarray], np.ndarray]) -> None:
        self.paths = paths
        self.fbank = fbank

    def __getitem__(self, index: int) -> torch.Tensor:
        return torch.from_numpy(self.fbank(soundfile.read(self.paths[index], dtype="float32")[0]))


def collate(rows: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    return {"audio": torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)}


def torch_loader(lengths: dict[Path, int], fbank: Callable[[np.ndarray], np.ndarray]) -> Iterable:
    """It is given every length, sorts the whole corpus, and cuts batches by the same limit."""
    paths, batches = sorted(lengths, key=lengths.get), [[]]
    for index, path in enumerate(paths):
        if (len(batches[-1]) + 1) * lengths[path] > BATCH_SAMPLES:
            batches.append([])
        batches[-1].append(index)
    np.random.default_rng(0).shuffle(batches)
    return torch.utils.data.DataLoader(
        Utterances(paths, fbank), batch_sampler=batches, collate_fn=collate, num_workers=2
    )


def consume(loader: Iterable, utterances: int, step_s: float = 0) -> None:
    rows = 0
    for batch in loader:
        rows += len(batch["audio"])
        time.sleep(step_s)
    assert rows == utterances


@contextmanager
def peak_memory(pid: int) -> Iterator[list[int]]:
    """The most that a process and its children held at once. Shared pages count in each."""
    peak, done, root = [0], threading.Event(), psutil.Process(pid)

    def watch() -> None:
        while not done.wait(0.02):
            with suppress(psutil.NoSuchProcess):
                family = [root, *root.children(recursive=True)]
                peak[0] = max(peak[0], sum(each.memory_info().rss for each in family))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def stream_once(job: Path, cache: Path, utterances: int, step_s: float) -> dict[str, str]:
    """Starts the service on a prepared cache, and reads one epoch."""
    began_s = time.perf_counter()
    with (
        daemon(job, cache) as (address, pid),
        peak_memory(pid) as peak,
        seqfeed.connect(address) as loader,
    ):
        listening_s = time.perf_counter() - began_s
        first = next(iter(loader))
        first_s = time.perf_counter() - began_s
        consume(loader, utterances - first.size, step_s)
    return {
        "launch to first batch, s": f"{first_s:.2f} ({listening_s:.2f} of it to get connected)",
        "the service's peak, MB": f"{peak[0] / 1e6:.0f}",
    }


def compare(job: Path, cache: Path, lengths: dict[Path, int], rounds: int) -> dict[str, str]:
    same = torch_loader(lengths, partial(log_mel, rate=RATE, bins=BINS, snip_edges=True))
    few = dict(list(lengths.items())[::8])  # The library is slow, and its rate shows on these.
    library = torch_loader(few, kaldi_fbank)
    rates: list[list[float]] = [[], [], []]

    def rate(work: Callable[[], None], own: dict[Path, int]) -> float:
        return sum(own.values()) / RATE / timed(work).wall_s

    with daemon(job, cache) as (address, _):

        def read_from_daemon() -> None:
            # A new reader each time, so that nothing was built ahead for it.
            with seqfeed.connect(address) as loader:
                consume(loader, len(lengths))

        for _ in range(rounds):
            rates[1].append(rate(partial(consume, same, len(lengths)), lengths))
            rates[2].append(rate(partial(consume, library, len(few)), few))
            rates[0].append(rate(read_from_daemon, lengths))
            time.sleep(1)  # The workers finish what they had begun of the next epoch.
    return {
        "seqfeed, seconds of audio/s": spread(rates[0], ",.0f"),
        "DataLoader, with seqfeed's fbank": spread(rates[1], ",.0f"),
        "DataLoader, with kaldi-native-fbank": spread(rates[2], ",.0f"),
        "rate, seqfeed / DataLoader with the same fbank": spread(ratios(*rates[:2]), ".2f"),
        "rate, seqfeed / DataLoader with the library": spread(ratios(*rates[::2]), ".2f"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder with .wav files, at any depth")
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--codec", choices=["wav", "flac"], default="wav")
    args = parser.parse_args()
    with scratch_folder() as folder:
        lengths = write_corpus(args.clips, folder, args.hours, args.codec)
        raw, features, cache = folder / "raw.toml", folder / "fbank.toml", folder / "cache"
        raw.write_text(JOB)
        features.write_text(JOB + FBANK)
        results = {"prepare, s": f"{timed(partial(prepare, raw, cache)).wall_s:.1f}"}
        # A trainer that is slower than the service fills every buffer.
        for label, job, step_s in (("waveforms, slow trainer", raw, 0.04), ("fbank", features, 0)):
            found = stream_once(job, cache, len(lengths), step_s)
            results |= {f"{label}: {what}": value for what, value in found.items()}
        results |= compare(features, cache, lengths, args.rounds)
    print_table(
        f"{args.hours:g} hours in {len(lengths):,} {args.codec} files, two workers, "
        f"{args.rounds} rounds",
        results,
    )


if __name__ == "__main__":
    main()
