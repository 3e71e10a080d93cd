"""Manifests, Kaldi folders, cuts, NeMo's sets and archives of clips."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeed import DataError, JobError
from support.chat import write_tokenizer
from support.containers import tar_bytes
from support.first_jobs import init, write_lines
from support.jobs import write_jsonl
from support.speech import cut, encoded, noise, plain_matrix, write_ark, write_kaldi

# Filterbanks have a frame every 10 ms, of those that fit whole in 25 ms.
SECONDS, FRAMES, TEXTS = [0.5, 1.0], [48, 98], ["good morning", "thank you"]
CLIPS = [encoded(noise(int(16000 * each))) for each in SECONDS]


def write_clips(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, clip in enumerate(CLIPS):
        Path(folder, f"{number}.wav").write_bytes(clip)


def a_table_without_a_header():
    write_clips("data")
    return write_lines("data/a.tsv", [f"{n}.wav\tann\t{text}" for n, text in enumerate(TEXTS)])


def common_voice():
    write_clips("data/clips")
    rows = [f"f00{n}\t{n}.wav\t{text}" for n, text in enumerate(TEXTS)]
    write_lines("data/train.tsv", ["client_id\tpath\tsentence", *rows])
    write_lines("data/test.tsv", ["client_id\tpath\tsentence", *rows])
    return "data"


def segments_of_a_recording():
    Path("talk.wav").write_bytes(encoded(noise(48000)))
    return write_lines(
        "a.csv", ["file,start,end,text", "talk.wav,0,0.5,good morning", "talk.wav,2,3,thank you"]
    )


def a_kaldi_folder():
    write_clips("recipe/wav")
    files = {"wav_scp": ["a wav/0.wav", "b wav/1.wav"], "text": ["a good morning", "b thank you"]}
    for folder in ("train", "train/split2/1", "dev"):
        write_kaldi(f"recipe/data/{folder}", **files, spk2utt=["ann a b"])
    return "recipe/data"


def a_kaldi_folder_by_its_scp():
    return f"{a_kaldi_folder()}/train/wav.scp"


def cuts_beside_their_supervisions():
    write_clips("data")
    cuts = [cut(TEXTS[n], 0, SECONDS[n], f"data/{n}.wav") for n in (0, 1)]
    write_jsonl("data/cuts.jsonl", cuts)
    own = {"recording_id": "a", "channel": 0}
    write_jsonl("data/supervisions.jsonl", [each["supervisions"][0] | own for each in cuts])
    return "data"


def a_shar_folder():
    cuts = [cut(TEXTS[n], 0, SECONDS[n], "", "shar") for n in (0, 1)]
    write_lines("shar/cuts.000000.jsonl", map(json.dumps, cuts))
    members = [(f"{text}.wav", clip) for text, clip in zip(TEXTS, CLIPS, strict=True)]
    Path("shar/recording.000000.tar").write_bytes(tar_bytes(members))
    return "shar"


def nemo_entries(**more):
    return [
        json.dumps({"audio_filepath": f"{n}.wav", "duration": SECONDS[n], "text": TEXTS[n], **more})
        for n in (0, 1)
    ]


def a_nemo_manifest():
    write_clips(".")
    return write_lines("a.json", nemo_entries())


def nemos_entries_as_one_array():
    write_clips(".")
    return write_lines("a.json", [f"[{', '.join(nemo_entries())}]"])


def a_tarred_nemo_set():
    write_lines("set/tarred_audio_manifest.json", nemo_entries(shard_id=0))
    write_lines("set/sharded_manifests/manifest_0.json", nemo_entries(shard_id=0))
    Path("set/audio_0.tar").write_bytes(tar_bytes([(f"{n}.wav", CLIPS[n]) for n in (0, 1)]))
    return "set"


def a_webdataset():
    members = [[(f"{n}.wav", CLIPS[n]), (f"{n}.txt", TEXTS[n].encode())] for n in (0, 1)]
    Path("a.tar").write_bytes(tar_bytes(members[0] + members[1]))
    return "a.tar"


def returnns_oggzip():
    with zipfile.ZipFile("a.zip", "w") as archive:
        entries = [{"file": f"{n}.ogg", "text": TEXTS[n], "duration": SECONDS[n]} for n in (0, 1)]
        archive.writestr("a.txt", repr(entries))
        for number, seconds in enumerate(SECONDS):
            archive.writestr(f"a/{number}.ogg", encoded(noise(int(16000 * seconds)), kind="ogg"))
    return "a.zip"


def a_hugging_face_table():
    audio = [{"bytes": clip, "path": "gone.wav"} for clip in CLIPS]
    columns = {"file": ["gone.wav"] * 2, "speech": audio, "transcription": TEXTS}
    pq.write_table(pa.table(columns), "a.parquet")
    return "a.parquet"


@pytest.mark.parametrize(
    "write",
    [
        a_table_without_a_header,
        common_voice,
        segments_of_a_recording,
        a_kaldi_folder,
        a_kaldi_folder_by_its_scp,
        cuts_beside_their_supervisions,
        a_shar_folder,
        a_nemo_manifest,
        nemos_entries_as_one_array,
        a_tarred_nemo_set,
        a_webdataset,
        returnns_oggzip,
        a_hugging_face_table,
    ],
)
def test_each_kind_of_corpus_gives_filterbanks_and_transcripts(write):
    job = init(write(), out="jobs/first.toml")
    assert [np.shape(row) for row in job.rows("audio")] == [(each, 80) for each in FRAMES]
    assert job.texts("text") == TEXTS


@pytest.mark.parametrize("write", [a_kaldi_folder, a_tarred_nemo_set])
def test_many_clips_are_only_sampled_and_may_last_30_seconds(write, monkeypatch):
    monkeypatch.setattr("seqfeed_service.init.sources._SMALL_CLIPS", 1)
    job = init(write())
    assert "It ran on a sample" in job.told
    assert job.keys["fields"]["audio"]["max_seconds"] == 30
    assert "streaming" not in job.source


def test_kaldis_features_serve_where_there_is_no_audio():
    matrices = {"a": np.ones((3, 4)), "b": np.zeros((5, 4))}
    scp = write_ark("raw.ark", {key: plain_matrix(each) for key, each in matrices.items()})
    job = init(write_kaldi("data/train", feats_scp=scp, text=["a one", "b two"]))
    assert job.rows("feats") == [each.tolist() for each in matrices.values()]


def test_clips_of_several_rates_are_brought_to_one():
    manifest = a_table_without_a_header()
    Path("data/1.wav").write_bytes(encoded(noise(44100), 44100))
    job = init(manifest)
    assert list(map(len, job.rows("audio"))) == FRAMES
    assert "16,000 and 44,100 Hz, and are resampled to 16,000 Hz" in job.told


def test_whispers_tokenizer_gets_whispers_job():
    prefix = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    tokenizer = write_tokenizer("whisper", None, " ".join(prefix))
    job = init(a_table_without_a_header(), "--tokenizer", Path(tokenizer).parent)
    assert job.keys["fields"]["labels"]["prefix"] == prefix
    assert "'input_features' is [2, 3000, 80]" in job.told


def test_a_missing_clip_is_named():
    manifest = a_table_without_a_header()
    Path("data/1.wav").unlink()
    with pytest.raises(DataError, match=r"line 2: .*1\.wav is not there"):
        init(manifest)


def test_transcripts_beside_audio_are_not_taken_for_documents():
    write_clips("data")
    write_lines("data/trans.txt", [f"{n} {text}" for n, text in enumerate(TEXTS)])
    with pytest.raises(JobError, match="no manifest of it is among the files"):
        init("data")
