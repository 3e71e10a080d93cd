"""The recordings that `mix_noise` draws from: checked once, and then decoded a slice at a time."""

from collections.abc import Sequence
from contextlib import closing
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from seqfeed.errors import DataError, printable
from seqfeed_service.audio import sound
from seqfeed_service.audio.byte_ranges import ByteRange, fetched, in_turn, whole_file
from seqfeed_service.columns.types import Unfit
from seqfeed_service.files.listing import File, stamps_of
from seqfeed_service.files.remote import is_url, without_query
from seqfeed_service.util.activity import activity
from seqfeed_service.util.arrays import Array
from seqfeed_service.util.hashing import fingerprint_of

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.cache.cache import Cache


class NoiseFiles:
    def __init__(self, files: Sequence[File], cache: "Cache", run: str) -> None:
        """Raise a DataError for a bad file. The cache remembers that all were good."""
        self._files = files
        name = f"{fingerprint_of(stamps_of(files, run)).hex()}.noise"
        entry = cache.read("hashes", name) if cache.fetch("hashes", name) else None
        self._headers = [sound.Header(*each) for each in entry.meta] if entry else _probed(files)
        if not entry:
            cache.write("hashes", name, [[int(n) for n in each[:3]] for each in self._headers])

    def samples(self, count: int, rate: int, which: float, where: float) -> Array:
        """Return so many samples of noise. `which` and `where` are in [0, 1), and choose them."""
        number = int(which * len(self._files))
        header = self._headers[number]
        ratio = Fraction(rate, header.rate)
        length = sound.resampled_length(header.frames, ratio)
        if length >= count:
            return self._decoded(number, ratio, int(where * (length - count + 1)), count)
        whole = self._decoded(number, ratio, 0, length)
        return np.resize(np.roll(whole, -int(where * length)), count)

    def _decoded(self, number: int, ratio: Fraction, start: int, count: int) -> Array:
        file, samples = self._files[number], np.empty(count, np.float32)
        try:
            sound.decode(_content(file), self._headers[number], ratio, [(start, samples)])
        except Unfit as fault:
            raise DataError(f"{_name(file)} {fault}; restore it, or start the job again") from None
        return samples


def _probed(files: Sequence[File]) -> list[sound.Header]:
    headers = []
    with closing(in_turn(_probe, files, ahead=any(is_url(each.path) for each in files))) as probes:
        for file, probe in zip(files, probes, strict=True):
            activity.doing(f"the audio decoder on {_name(file)}")
            try:
                headers.append(probe())
            except Unfit as fault:
                raise DataError(
                    f"{_name(file)} {fault}; mend it, or leave it out of the files of mix_noise, "
                    'with a glob such as "noise/**/*.wav"'
                ) from None
            finally:
                activity.doing("")
    return headers


def _probe(file: File) -> sound.Header:
    # A row that is already cut cannot be skipped, so all damage must be found beforehand.
    header = sound.probe(_content(file), thorough=True)
    if header.peak > sound.PEAK_MAX:
        raise Unfit(f"has samples far outside [-1, 1], with a peak of {header.peak:.7g}")
    return header


def _content(file: File) -> ByteRange | bytes:
    found = ByteRange(file.path, 0, file.size) if is_url(file.path) else whole_file(file.path)
    if found.size != file.size:
        raise Unfit(f"has {found.size} bytes, but had {file.size} when the job started")
    return fetched(found)


def _name(file: File) -> str:
    return f"the noise file {printable(without_query(file.path))}"
