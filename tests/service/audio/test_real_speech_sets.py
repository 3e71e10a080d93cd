"""What Lhotse and kaldiio write gives the samples, features and text that they read themselves."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from support.containers import files_job
from support.jobs import SHARED, needs_shared, read_epoch, rows
from support.speech import AUDIO, SPEECH_TOOLS, assert_same, encoded, noise, tone, unpadded

pytestmark = pytest.mark.slow
WRITE = """
import json, os
import kaldiio, numpy as np
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.kaldi import export_to_kaldi, load_kaldi_data_dir

rng, arrays, texts = np.random.default_rng(0), {}, {}

def note(name, values, words=()):
    arrays.update({f"{name} {n}": own for n, own in enumerate(values)})
    texts[name] = list(words)

def note_cuts(name, cuts):
    cuts = list(cuts)
    own = [[c.id, " ".join(s.text for s in c.supervisions), c.supervisions[0].speaker,
            c.supervisions[0].language] for c in cuts]
    note(name, [c.load_audio().mean(axis=0) for c in cuts], own)

def corpus(*paths):
    recordings = RecordingSet.from_recordings(map(Recording.from_file, paths))
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(f"{r.id}-{n:02}", r.id, round(n * 0.17, 2), round(0.04 + n % 7 / 50, 2),
                           n % r.num_channels, f"wörter {r.id} {n}", "de", f"speaker-{r.id}")
        for r in recordings for n in range(17))
    return recordings, supervisions

def trimmed(recordings, supervisions):
    cuts = CutSet.from_manifests(recordings, supervisions)
    return cuts.trim_to_supervisions(keep_overlapping=False).to_eager()

everything = corpus("talk.wav", "book.flac", "call.flac")
cuts, tones = trimmed(*everything), trimmed(*corpus("tone.wav"))
for name, own in {
    "cuts.jsonl.gz": cuts, "cuts.json": cuts, "whole.jsonl": CutSet.from_manifests(*everything),
    "speeds.jsonl": tones.perturb_speed(0.9) + tones.perturb_speed(1.1) + tones.resample(8000),
}.items():
    own.to_file(name)
    note_cuts(name, CutSet.from_file(name))
CutSet.from_cuts([cuts[0].pad(1), cuts[0].mix(cuts[1]), cuts[0].perturb_volume(2), cuts[0]]
                 ).to_file("others.jsonl")

for kind in ("flac", "wav", "original"):
    os.mkdir(f"shar-{kind}")
    cuts.to_shar(f"shar-{kind}", fields={"recording": kind}, shard_size=20)
    note_cuts(f"shar-{kind}", CutSet.from_shar(in_dir=f"shar-{kind}"))

# For all but mono WAV, Lhotse exports commands, which it could read back only by running them.
export_to_kaldi(*everything, "commands")
note_cuts("commands", sorted(cuts, key=lambda c: c.id))
export_to_kaldi(*corpus("talk.wav"), "exported")
note_cuts("exported", trimmed(*load_kaldi_data_dir("exported", 16000)[:2]))

as_flac = {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}
for name, options in {"riff": {}, "flac": as_flac}.items():
    os.mkdir(name)
    waves = {key: (16000, rng.integers(-9000, 9000, 9000).astype(np.int16)) for key in "ab"}
    kaldiio.save_ark(f"{name}.ark", waves, f"{name}/wav.scp", **options)
    open(f"{name}/segments", "w").write("u b 0.125 0.25\\nv a 0.5 -1\\nw b 0 0.5\\n")
    read = kaldiio.load_scp(f"{name}/wav.scp", segments=f"{name}/segments").values()
    note(name, [own / 32768 if own.dtype == np.int16 else own for _, own in read])

for method in (None, "double", 1, 2, 3, 4, 5, 6, 7):
    name, compression = f"feats-{method}", None if method == "double" else method
    os.mkdir(name)
    with kaldiio.WriteHelper(f"ark,scp:{name}.ark,{name}/feats.scp", compression) as writer:
        for count in (1, 7, 300, 20_000):
            values = rng.random((count, 13)) if method in (6, 7) else rng.normal(3, 9, (count, 13))
            writer(f"u{count}", values if method == "double" else values.astype(np.float32))
    place = open(f"{name}/feats.scp").read().split()[-1]
    open(f"{name}/feats.scp", "a").write(f"v {place}[17:116]\\nw {place}[19990:19999,0:12]\\n")
    note(name, kaldiio.load_scp(f"{name}/feats.scp").values())

np.savez("read.npz", **arrays)
json.dump(texts, open("read.json", "w"))
"""
COLUMNS = ("id", "text", "speaker", "language")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    stereo = np.stack([noise(24_000, 1), noise(24_000, 2)], axis=1)
    (folder / "talk.wav").write_bytes(encoded(noise(48_000)))
    (folder / "book.flac").write_bytes(encoded(noise(66_150, 3), 22050, "flac"))
    (folder / "call.flac").write_bytes(encoded(stereo, 8000, "flac"))
    (folder / "tone.wav").write_bytes(encoded(tone(48_000, 200)))
    environment = os.environ | {"PYTHONPATH": str(SPEECH_TOOLS), "PYTHONUTF8": "1"}
    done = subprocess.run(
        [sys.executable, "-c", WRITE], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder


def theirs(folder, name):
    with np.load(folder / "read.npz") as arrays:
        values = [arrays[key] for key in arrays if key.startswith(f"{name} ")]
    assert values
    return values, json.loads((folder / "read.json").read_text())[name]


def ours(folder, name, kind, columns=(), field=("audio", AUDIO), **job):
    fields = {field[0]: field[1] | {"root": str(folder / name if "shar" in name else folder)}}
    fields |= {column: {} for column in columns}
    batches = read_epoch(files_job(folder, folder / name, fields, job, format=kind))
    words = zip(*(rows(batches, column) for column in columns), strict=True)
    return [row for _, row in unpadded(batches, field[0])], list(map(list, words))


@pytest.mark.parametrize(
    "name", ["cuts.jsonl.gz", "cuts.json", "whole.jsonl", "shar-flac", "shar-wav", "shar-original"]
)
def test_cuts(written, name):
    (found, words), expected = ours(written, name, "lhotse", COLUMNS), theirs(written, name)
    assert_same(found, expected[0])
    assert words == expected[1]


def test_cuts_at_another_speed_or_rate(written):
    found, _ = ours(written, "speeds.jsonl", "lhotse")
    for own, other in zip(found, theirs(written, "speeds.jsonl")[0], strict=True):
        assert abs(len(own) - len(other)) <= 1
        # The resamplers ring differently at a clip's edges.
        np.testing.assert_allclose(own[100:-100], other[100 : len(own) - 100], rtol=0, atol=2e-3)


def test_padded_mixed_and_louder_cuts_are_bad_records(written):
    with pytest.warns(UserWarning, match="MixedCut"):
        found, _ = ours(written, "others.jsonl", "lhotse", on_error="skip")
    assert_same(found, theirs(written, "cuts.json")[0][:1])


@pytest.mark.parametrize("name", ["exported", "commands"])
def test_a_kaldi_folder_that_lhotse_exports(written, name):
    found, words = ours(written, name, "kaldi", ["text", "speaker"])
    samples, expected = theirs(written, name)
    assert words == [each[1:3] for each in expected]
    assert_same(found, samples)


@pytest.mark.parametrize("name", ["riff", "flac"])
def test_recordings_in_kaldiios_archives(written, name):
    assert_same(ours(written, name, "kaldi")[0], theirs(written, name)[0])


@pytest.mark.parametrize("method", [None, "double", *range(1, 8)])
def test_features(written, method):
    found, _ = ours(written, f"feats-{method}", "kaldi", field=("feats", {}))
    assert_same(found, [own.astype(np.float32) for own in theirs(written, f"feats-{method}")[0]])


@needs_shared
def test_lhotses_own_cuts_of_lj_speech(tmp_path):
    folder = SHARED / "data/speech/long"
    (tmp_path / "test/fixtures/ljspeech").mkdir(parents=True)
    (tmp_path / "test/fixtures/ljspeech/storage").symlink_to(folder)
    (tmp_path / "cuts.json").write_bytes((folder / "cuts.json").read_bytes())
    found, words = ours(tmp_path, "cuts.json", "lhotse", ["text"])
    assert words[0] == ["IN EIGHTEEN THIRTEEN"]
    assert_same(found, [soundfile.read(folder / f"LJ002-00{n}.wav")[0] for n in (20, 35)])
