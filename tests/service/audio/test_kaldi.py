"""Kaldi's data folders: their text files, the commands in wav.scp, and archives of features."""

import gzip
import shutil

import fsspec
import numpy as np
import pytest

from seqfeed import DataError, JobError
from seqfeed_service.audio import kaldi_matrix, sound
from seqfeed_service.formats.common import lines
from seqfeed_service.formats.common.commands import decoded_by
from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.formats.excerpt import Excerpt
from support.containers import read_fields, read_raw
from support.jobs import read_epoch, write_job, write_jsonl
from support.speech import (
    AUDIO,
    assert_same,
    audio_job,
    compressed_matrix,
    encoded,
    heard,
    noise,
    plain_matrix,
    write_ark,
    write_kaldi,
)

KALDI = {"format": "kaldi"}
TALK, STEREO = noise(32_000), np.stack([noise(16_000, 1), noise(16_000, 2)], axis=1)
FILES = {
    "wav_scp": ["talk talk.wav", "call call.flac", "unused none.wav"],
    "segments": ["b talk 0.5 0.625", "a call 0.25 0.5 1", "c talk 1.5 -1", "d talk 1.75 2.3"],
    "text": ["d grüß  dich", "c", "a one", "b two words"],
    "utt2spk": ["a ann", "c cy", "b bob", "d di"],
}
CLIPS = [TALK[8000:10_000], STEREO[4000:8000, 1], TALK[24_000:], TALK[28_000:]]
COLUMNS = {
    "utt": ["b", "a", "c", "d"],
    "text": ["two words", "one", "", "grüß  dich"],
    "speaker": ["bob", "ann", "cy", "di"],
}
MATRIX = np.arange(60, dtype=np.float32).reshape(12, 5) / 7


@pytest.fixture
def data(tmp_path):
    write_kaldi(folder := tmp_path / "data", **FILES)
    (folder / "talk.wav").write_bytes(encoded(TALK))
    (folder / "call.flac").write_bytes(encoded(STEREO, kind="flac"))
    return folder


def samples(data, audio=None, **keys):
    return heard(audio_job(data.parent, "data", audio, source=KALDI, **keys))


def columns(data, names=COLUMNS, **keys):
    return read_fields(data.parent, data, {name: {} for name in names}, **KALDI | keys)


def feats_job(folder, feats_scp, feats=None, **keys):
    files = write_kaldi(folder, feats_scp=feats_scp)
    sources = {"speech": {"files": files} | KALDI}
    return write_job(
        folder, fields={"feats": feats or {}}, sources=sources, batch={"max_rows": 4}, **keys
    )


@pytest.mark.parametrize("piece_bytes", [20, 1 << 20])
def test_files_in_different_orders_are_joined_by_key(data, monkeypatch, piece_bytes):
    monkeypatch.setattr(lines, "PIECE_BYTES", piece_bytes)
    write_kaldi(data / "split2/1", **FILES)
    assert columns(data) == COLUMNS
    assert_same(samples(data), CLIPS)


def test_without_segments_each_recording_is_an_utterance(data):
    (data / "segments").unlink()
    write_kaldi(data, wav_scp=["call call.flac", "talk talk.wav"], text=["talk t", "call c"])
    assert columns(data, ["utt", "text"]) == {"utt": ["call", "talk"], "text": ["c", "t"]}
    assert_same(samples(data), [STEREO.mean(axis=1), TALK])


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        ("", lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")),
        ("", lambda text: b"\n" + text.replace(b"\n", b" \t\n\n  ").rstrip()),
        ("", lambda text: b"\n".join(n.replace(b" ", b"\t", 1) for n in text.split(b"\n"))),
        (".gz", gzip.compress),
    ],
    ids=["windows", "blanks", "tabs", "gzip"],
)
def test_files_as_people_save_them(data, suffix, save):
    for path in (data / name.replace("_", ".") for name in FILES):
        content = save(path.read_bytes())
        path.unlink()
        path.with_name(path.name + suffix).write_bytes(content)
    assert columns(data) == COLUMNS
    assert_same(samples(data), CLIPS)


def test_another_encoding(data):
    (data / "text").write_bytes((data / "text").read_text().encode("cp1252"))
    with pytest.raises(DataError, match=r"segments, line 4: in text, .*set encoding"):
        columns(data)
    assert columns(data, encoding="cp1252") == COLUMNS


def test_a_missing_text_is_empty_and_lines_without_a_partner_are_counted(data):
    write_kaldi(data, text=["a one", "x lost", "y lost"])
    with pytest.warns(UserWarning, match="Kaldi") as caught:
        assert columns(data, ["text"]) == {"text": ["", "one", "", ""]}
    said = " ".join(str(each.message) for each in caught)
    assert "3 utterances have no line" in said
    assert "2 lines of a Kaldi folder's text are left out" in said


@pytest.mark.parametrize(
    ("segment", "why"),
    [
        ("b other 0 1", "wav.scp has nothing for 'other'"),
        ("b talk 0", "a segment is a key, a recording, two times"),
        ("b", "a segment is"),
        ("b talk 0,5 1", "two times such as 1.25"),
        ("b talk nan 1", "two times"),
        ("b talk 0.1.2 1", "offset is '0.1.2'"),
        ("b talk 1 2.6", r"ends at 2\.6 s, but .*talk\.wav lasts 2 s"),
        ("b talk 0 1 1", "has no channel 1"),
    ],
)
def test_a_bad_segment_is_named_and_may_be_skipped(data, segment, why):
    write_kaldi(data, segments=[segment, *FILES["segments"][1:]])
    with pytest.raises(DataError, match=f"data/segments, line 1: .*{why}"):
        samples(data)
    with pytest.warns(UserWarning, match="line 1"):
        assert_same(samples(data, on_error="skip"), CLIPS[1:])


def test_a_fault_counts_only_in_a_column_that_is_used(data):
    write_kaldi(data, wav_scp=["talk rm x |"], utt2spk=FILES["utt2spk"][:3])
    assert columns(data, ["text"]) == {"text": COLUMNS["text"]}
    with pytest.raises(DataError, match="line 4: utt2spk has nothing for 'd'"):
        columns(data)
    assert columns(data, where={"text": "one"})["speaker"] == ["ann"]


@pytest.mark.parametrize("name", FILES)
def test_a_repeated_key_is_refused(data, name):
    write_kaldi(data, **{name: [*FILES[name][:3], FILES[name][0]]})
    with pytest.raises(DataError, match=f"{name.replace('_', '.')}, line 4: the key .* repeated"):
        read_fields(data.parent, data, {"audio": AUDIO, "text": {}, "speaker": {}}, **KALDI)


def test_mistakes_in_the_job(data):
    for files, fields, keys, why in [
        (data, {}, {}, 'is a Kaldi data folder; set format = "kaldi"'),
        (data.parent, {}, KALDI, "there is no wav.scp or feats.scp in"),
        (data / "wav.scp", {}, KALDI, "name a Kaldi data folder"),
        (data, {}, KALDI, 'give fields.audio type = "audio"'),
        (data, {"feats": {}}, KALDI, "feats its feats.scp"),
    ]:
        with pytest.raises(JobError, match=why):
            read_fields(data.parent, files, fields, **keys)
    with pytest.raises(DataError, match="its format says where it starts"):
        samples(data, {"offset": "text"})


def test_speakers_choose_a_subset_and_another_file_is_joined(data):
    write_kaldi(data, spk=["ann", "di"], utt2lang=["d de", "c fr", "b en", "a nl"])
    assert columns(data, ["utt"], key="speaker", keep_keys="data/spk") == {"utt": ["a", "d"]}
    halves = [columns(data, ["utt"], split=s, split_by="speaker") for s in ([0, 0.8], [0.8, 1])]
    assert sorted(halves[0]["utt"] + halves[1]["utt"]) == ["a", "b", "c", "d"]
    table = {"files": "data/utt2lang", "format": "tsv", "delimiter": " ", "columns": ["u", "lang"]}
    found = columns(data, ["lang"], key="utt", join=[table | {"key": "u"}])
    assert found == {"lang": ["en", "nl", "fr", "de"]}


def test_a_folder_and_its_archives_in_an_object_store(data):
    write_kaldi(
        data, feats_scp=write_ark(data / "a.ark", dict.fromkeys("abcd", plain_matrix(MATRIX)))
    )
    url, memory = f"memory://{data.parent.name}", fsspec.filesystem("memory")
    memory.put(str(data), url, recursive=True)
    try:
        assert [each["text"] for each in read_raw(url, format="kaldi")] == COLUMNS["text"]
        for name in ("a.ark", "talk.wav", "call.flac"):
            (data / name).unlink()
        keys = {"fields": {"feats": {"root": url}}, "source": KALDI}
        job = audio_job(data.parent, "data", {"root": url}, **keys)
        assert_same(heard(job), CLIPS)
        assert_same(heard(job, "feats"), [MATRIX] * 4)
    finally:
        memory.rm(url, recursive=True)


def test_a_glob_names_several_folders(tmp_path):
    for number in (10, 2):
        write_kaldi(tmp_path / f"split/{number}", wav_scp=[f"u{number} a.wav"])
    assert columns(tmp_path / "split" / "*", ["utt"], job={}) == {"utt": ["u2", "u10"]}


def test_thousands_of_segments_read_one_header_and_each_decodes_only_itself(data, monkeypatch):
    write_kaldi(data, segments=[f"u{n} call {n / 4000} {(n + 1) / 4000}" for n in range(2000)])
    probe, blocks, probes, frames = sound.probe, sound._blocks, [], []
    monkeypatch.setattr(sound, "probe", lambda *a, **k: probes.append(a) or probe(*a, **k))
    monkeypatch.setattr(sound, "_blocks", lambda file, n: frames.append(n) or blocks(file, n))
    found = samples(data, {"channel": 0}, batch={"max_rows": 2000})
    np.testing.assert_array_equal(np.concatenate(found), STEREO[:8000, 0])
    assert len(probes) == 1
    assert sum(frames) <= 2000 * 5 + 1


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("flac -c -d -s a", {}),
        ("/usr/bin/flac -cds a 2>/dev/null", {}),
        ("cat a", {}),
        ("sox a -t wav -", {}),
        ("sox -t flac 'a b|c' -t wav -r 16k -b 16 -c 1 - ", {"path": "a b|c", "rate": 16000}),
        ("../tools/sph2pipe -f wav -p -c 2 a", {"channel": 1}),
        ("sph2pipe -f wav -c 1 a | sox -t wav - -r 8000 -t wav -", {"channel": 0, "rate": 8000}),
        ("ffmpeg -i a -ar 8000 -map_channel 0.0.1 -f wav pipe:1", {"channel": 1, "rate": 8000}),
    ],
)
def test_a_plain_command_is_its_file(command, keys):
    assert decoded_by(command) == Excerpt(**{"path": "a"} | keys)


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("sox -t wav a -t wav - speed 0.9", "'speed'; for speed perturbation"),
        ("flac -cds a | sox -t wav - -t wav - vol 2", "'vol'"),
        ("sox -v 2 a -t wav -", "'-v'"),
        ("sox -r 8000 a -t wav -", "'-r'"),
        ("sox -t raw a -t wav -", "'-t raw'"),
        ("sox a b -t wav -", "'-'"),
        ("sox a -t wav -b 8 -", "'-b 8'"),
        ("sox a -t wav -r 0 -", "its rate is 0"),
        ("sox a -r 8000 -t wav - | sox -t wav - -r 16000 -t wav -", "more than decode"),
        ("cat a | cat b", "more than decode"),
        ("cat a b", "'b'"),
        ("cat -", "names no file"),
        ("flac -c a", "lacks -d"),
        ("flac -cd --skip=99 a", "'--skip=99'"),
        ("sph2pipe -f wav -t 1:2 a", "'-t'"),
        ("ffmpeg -ss 3 -i a -f wav -", "'-ss'"),
        ("ffmpeg -i a -af volume=2 -f wav -", "'-af'"),
        ("wav-reverberate a -", "'wav-reverberate' is none of"),
        ('cat "$HOME/a"', r"the shell's \$"),
        ("cat a; true", "the shell's ;"),
        ("cat a*", r"the shell's \*"),
        ("cat 'a", "the shell's '"),
        ("", "is none of"),
    ],
)
def test_any_other_command_is_refused(command, why):
    with pytest.raises(BadRecord, match=f"never run.*{why}"):
        decoded_by(command)


def test_commands_in_a_folder_are_read_or_refused_and_never_run(data):
    (data / "segments").unlink()
    scp = ["a sph2pipe -f wav -c 2 call.flac |", "b sox talk.wav -r 8000 -t wav - |"]
    write_kaldi(data, wav_scp=[*scp, f"c touch {data}/ran |"])
    with pytest.warns(UserWarning, match="line 3: its recording is the command `touch"):
        found = samples(data, on_error="skip")
    assert not (data / "ran").exists()
    assert_same(found, [STEREO[:, 1], sound.libraries()[1].resample(TALK, 2, 1)], 1e-6)
    with pytest.raises(DataError, match=r"line 1: .*one channel of .* already"):
        samples(data, {"channel": 1})


def test_sphere_with_shorten_says_so(data):
    coding = b"sample_coding -s26 pcm,embedded-shorten-v2.00\nchannel_count -i 1\nend_head\n"
    (data / "talk.wav").write_bytes((b"NIST_1A\n   1024\n" + coding).ljust(2000))
    with pytest.raises(DataError, match="compressed with shorten; convert it"):
        samples(data)


def test_recordings_in_an_archive(data):
    flac = encoded(STEREO, kind="flac")
    framed = b"AUDIO\3" + len(flac).to_bytes(3, "little") + flac
    write_kaldi(data, wav_scp=write_ark(data / "wav.ark", {"call": framed, "talk": encoded(TALK)}))
    assert_same(samples(data), CLIPS)


def test_every_kind_of_matrix(tmp_path):
    knots = np.array([[0, 64, 320, 383], [1000, 1128, 1256, 1886]], "<u2")
    by_column = np.array([[0, 32, 64, 128, 255], [1, 65, 192, 193, 254]], "u1")
    matrices = [
        plain_matrix(MATRIX[:, :2]),
        plain_matrix(MATRIX[:3, :2], "DM"),
        compressed_matrix("CM", -1, 65535, (5, 2), knots, by_column),
        compressed_matrix("CM2", 1, 2, (2, 2), np.array([0, 65535, 13107, 0], "<u2")),
        compressed_matrix("CM3", -1, 510, (1, 2), np.array([255, 3], "u1")),
    ]
    scp = write_ark(tmp_path / "a.ark", dict(enumerate(matrices)))
    compressed = [[-1, 1001], [31, 1128], [63, 1255], [191, 1265], [382, 1875]]
    expected = [MATRIX[:, :2], MATRIX[:3, :2], compressed, [[1, 3], [1.4, 1]], [[509, 5]]]
    assert_same(heard(feats_job(tmp_path, scp), "feats"), expected, 1e-3)


def test_ranges_include_their_ends_and_may_overshoot_as_in_kaldi(tmp_path):
    (place,) = (n.split()[1] for n in write_ark(tmp_path / "a.ark", {"a": plain_matrix(MATRIX)}))
    scp = [f"u{n} {place}[{rows},1:3]" for n, rows in enumerate(["2:4", ":", "", "11:14"])]
    expected = [MATRIX[2:5, 1:4], MATRIX[:, 1:4], MATRIX[:, 1:4], MATRIX[11:, 1:4]]
    assert_same(heard(feats_job(tmp_path, scp), "feats"), expected)


@pytest.mark.parametrize(
    ("place", "why"),
    [
        ("a.ark:2[0:15]", "has 12 rows, so 0:15 is no range"),
        ("a.ark:2[12:13]", "has 12 rows"),
        ("a.ark:2[:,0:5]", "has 5 columns, so"),
        ("a.ark:2[:,0:3]", "it has 4 columns, where most have 5"),
        ("a.ark:2[0:9:2]", "its range is not written as"),
        ("a.ark:3", "is not where a matrix starts"),
        ("a.ark:99999", "is not where a matrix starts"),
        ("none.ark:2", "is not there.*root"),
        ("text.ark:2", "text form"),
        ("cut.ark:2", "is cut short"),
        ("empty.ark:2", "is an empty matrix"),
        ("copy-feats a.ark - |", "never run"),
    ],
)
def test_a_bad_matrix_is_a_bad_record(tmp_path, place, why):
    whole, empty = plain_matrix(MATRIX), plain_matrix(MATRIX[:0])
    for name, own in {"a": whole, "cut": whole[:-1], "empty": empty, "text": b" [\n 1 ]"}.items():
        write_ark(tmp_path / f"{name}.ark", {"a": own})
    with pytest.raises(DataError, match=f"feats.scp, line 1: field 'feats': .*{why}"):
        read_epoch(feats_job(tmp_path, [f"u {place}", "v a.ark:2", "w a.ark:2"]))


def test_features_stay_in_their_archive_and_only_the_rows_in_use_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQFEED_CACHE", str(tmp_path / "cache"))
    stored = np.random.default_rng(0).integers(0, 256, (3, 100_000), "u1")
    knots = np.tile(np.array([0, 64, 192, 255], "<u2"), 3)
    matrix = compressed_matrix("CM", 0, 65535, (100_000, 3), knots, stored)
    (line,) = write_ark(tmp_path / "a.ark", {"a": matrix})
    read, sizes = kaldi_matrix._read, []
    monkeypatch.setattr(kaldi_matrix, "_read", lambda *a: sizes.append(a[3] * a[4]) or read(*a))
    job = feats_job(tmp_path, [f"{line}[500:99999,1:2]"], {"max_length": 9, "too_long": "crop"})
    assert_same(heard(job, "feats"), [stored.T[500:509, 1:]], 1e-3)
    assert sum(sizes) == 2 * (4 + 9)
    assert sum(each.stat().st_size for each in tmp_path.glob("cache/*/blocks/*")) < 10_000


def test_features_are_chunked_masked_and_found_under_a_root(tmp_path):
    (tmp_path / "fbank").mkdir()
    scp, root = write_ark(tmp_path / "fbank/a.ark", {"a": plain_matrix(MATRIX)}), {"root": "fbank"}
    job = feats_job(tmp_path, scp, root, chunk={"field": "feats", "length": 5}, order="stored")
    assert_same(heard(job, "feats"), [MATRIX[:5], MATRIX[5:10], MATRIX[10:]])
    masks = [{"call": "spec_augment", "args": {"field": "feats", "frequency_width": 3}}]
    (masked,) = heard(feats_job(tmp_path, scp, root, transform=masks), "feats")
    assert 0 < (masked == MATRIX).sum() < MATRIX.size


def test_an_archive_that_was_written_again_is_noticed(tmp_path):
    matrices = {"a": plain_matrix(MATRIX), "b": plain_matrix(-MATRIX)}
    job = feats_job(tmp_path, write_ark(tmp_path / "a.ark", matrices))
    read_epoch(job)
    write_ark(tmp_path / "a.ark", dict(reversed(matrices.items())))
    with pytest.raises(DataError, match=r"no longer has at byte .* touch .*feats\.scp"):
        read_epoch(job)
    shutil.move(tmp_path / "a.ark", tmp_path / "b.ark")
    with pytest.raises(DataError, match=r"a\.ark is not there"):
        read_epoch(job)


def test_a_function_may_return_a_matrix_and_any_table_may_name_one(tmp_path):
    scp = write_ark(tmp_path / "a.ark", {"a": plain_matrix(MATRIX)})
    (tmp_path / "ones.py").write_text("def make(record, context):\n return {'feats': [[1, 2]]}")
    job = feats_job(tmp_path, scp, prepare=[{"call": "ones:make"}])
    assert_same(heard(job, "feats"), [[[1, 2]]])
    files = tmp_path / write_jsonl(tmp_path / "a.jsonl", [{"x": "a.ark:2"}])
    assert read_fields(tmp_path, files, {"x": {"type": "kaldi_matrix"}}) == {"x": [MATRIX.tolist()]}
