"""A chunk has the samples that a decode of the whole recording has there."""

import io
import struct

import numpy as np
import pytest
import soundfile

from support.jobs import read_epoch
from support.speech import audio_job, noise, ogg_page, ogg_pages, tone, unpadded, write_clips


def written(samples, rate, kind, subtype):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", rate, 1, subtype, format=kind) as sound:
        for start in range(0, len(samples), 10_000):  # The Vorbis encoder keeps these on its stack.
            sound.write(samples[start : start + 10_000])
    return file.getvalue()


def assert_chunks_are_exact(folder, content, length, atol=1e-6):
    job = audio_job(
        folder,
        write_clips(folder, [content]),
        chunk={"field": "audio", "length": length},
        order="stored",
    )
    found = np.concatenate([row for _, row in unpadded(read_epoch(job))])
    with soundfile.SoundFile(io.BytesIO(content)) as sound:
        if sound.format == "OGG":
            sound.seek(0)  # As soundfile.read does.
        sound.seekable = lambda: False
        whole = sound.read(sound.frames, "float32").clip(-1, 1)
    np.testing.assert_allclose(found, whole, rtol=0, atol=atol)


def with_granules_moved(content, by):
    """As when a stream is cut from a longer one without encoding it again."""
    pages = []
    for page in ogg_pages(content):
        (granule,) = struct.unpack_from("<q", page, 6)
        pages.append(
            ogg_page(page[:6] + struct.pack("<q", granule + by * (granule > 0)) + page[14:])
        )
    return b"".join(pages)


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_vorbis(tmp_path, rate):
    content = written(noise(5 * rate + 77), rate, "OGG", "VORBIS")
    assert_chunks_are_exact(tmp_path, content, rate // 10)


def test_vorbis_whose_last_page_is_long(tmp_path):
    """Silence takes so few bytes that a page spans far more than any usual lead-in."""
    samples = np.concatenate([noise(150_000), np.zeros(170_000, np.float32), tone(3077)])
    content = written(samples, 44100, "OGG", "VORBIS")
    before, last = (struct.unpack_from("<q", page, 6)[0] for page in ogg_pages(content)[-2:])
    assert last - before > 1 << 17
    assert_chunks_are_exact(tmp_path, content, 20_000)


def test_vorbis_that_does_not_start_at_zero(tmp_path):
    content = written(noise(100_077), 16000, "OGG", "VORBIS")
    assert_chunks_are_exact(tmp_path, with_granules_moved(content, 3000), 7000)
    with pytest.warns(UserWarning, match="1 clips of field 'audio' .* heard late"):
        assert_chunks_are_exact(tmp_path, with_granules_moved(content, -3000), 7000)


@pytest.mark.parametrize("by", [0, 960])
def test_opus(tmp_path, by):
    content = with_granules_moved(written(noise(100_077), 16000, "OGG", "OPUS"), by)
    assert_chunks_are_exact(tmp_path, content, 7000, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *(("WAV", each) for each in ("GSM610", "G721_32", "NMS_ADPCM_16", "IMA_ADPCM", "MS_ADPCM")),
        *(("AU", "G723_24"), ("AIFF", "DWVW_16"), ("XI", "DPCM_16"), ("CAF", "ALAC_16")),
        *(("FLAC", "PCM_24"), ("NIST", "ULAW"), ("MP3", "MPEG_LAYER_III")),
    ],
)
def test_other_codecs(tmp_path, kind, subtype):
    assert_chunks_are_exact(tmp_path, written(tone(20_000), 8000, kind, subtype), 3001)
