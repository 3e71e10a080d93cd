"""MP3 files whose first frame does not give their length."""

import io
from contextlib import suppress

import numpy as np
import pytest
import soundfile

from seqfeed_service.audio import mp3
from seqfeed_service.columns.types import Unfit
from support.speech import assert_same, audio_job, encoded, heard, noise, write_clips

TAG = b"ID3\x03\0\0\0\0\x02\x00" + b"\xff\xfb\x90\x00" * 64  # It holds what looks like frames.
TRAILER = b"TAG" + bytes(125)
ENCODER_DELAY = 576


def recording(rate, channels=1):
    """Loud, then silent: its first frames suggest far too high a bit rate."""
    samples = np.append(noise(rate // 2), np.zeros(3 * rate, np.float32))
    return encoded(np.column_stack([samples] * channels), rate, "mp3")


def without_xing(content):
    return content[content.index(content[:2], content.index(b"LAME") + 36) :]


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (44100, 1), (48000, 2)])
@pytest.mark.parametrize(("before", "after"), [(b"", b""), (TAG, TRAILER)], ids=["bare", "tagged"])
def test_a_file_without_a_length_is_heard_to_its_end(tmp_path, rate, channels, before, after):
    content = recording(rate, channels)
    files = write_clips(tmp_path, [content, before + without_xing(content) + after])
    whole, found = heard(audio_job(tmp_path, files))
    assert len(whole) + ENCODER_DELAY <= len(found) < len(whole) + 2 * 1152
    assert_same([found[ENCODER_DELAY:][: len(whole)]], [whole], atol=1e-6)


def test_tags_change_nothing(tmp_path):
    content = recording(16000)
    files = write_clips(tmp_path, [TAG + content + TRAILER, content + b"APETAGEX" + bytes(900)])
    assert_same(
        heard(audio_job(tmp_path, files)), [soundfile.read(io.BytesIO(content))[0]] * 2, 1e-6
    )


def test_files_that_were_put_end_to_end_are_all_heard(tmp_path):
    content = recording(16000)
    one, two = heard(audio_job(tmp_path, write_clips(tmp_path, [content, content + TAG + content])))
    assert len(two) >= 2 * len(one)
    assert np.square(two).sum() == pytest.approx(2 * np.square(one).sum(), rel=0.01)


def test_any_bytes_are_mended_left_alone_or_refused():
    rng, content = np.random.default_rng(0), TAG + recording(16000)
    mended = 0
    for _ in range(500):
        damaged = np.frombuffer(content, np.uint8)[: rng.integers(len(content))].copy()
        offsets = rng.integers(600, size=20)
        damaged[offsets[offsets < len(damaged)]] = rng.choice([0, 0xFF, 0xF3, 0x49])
        with suppress(Unfit):
            if result := mp3.with_length(io.BytesIO(damaged.tobytes())):
                assert mp3.with_length(io.BytesIO(result)) is None
                mended += 1
    assert mended > 20
