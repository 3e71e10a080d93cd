"""The files that the manual's examples take for the reader's own."""

import gzip
import io
import json
import shutil
import subprocess
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import sentencepiece

from support.jobs import ROOT, write_job
from support.speech import cut, encoded, noise, plain_matrix, tone, write_ark, write_kaldi
from support.token_files import write_megatron

_TEXT_FIELD = {"tokenizer": "spm.model"}


def write_doc_files(folder):
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("data"))
    subprocess.run([sys.executable, "examples/toy_data.py", "data"], cwd=folder, check=True)
    pairs = [line.split("\t") for line in (folder / "data/web.tsv").read_text().splitlines()]
    _write_pairs(folder, pairs)
    _write_documents(folder, [english for english, _ in pairs[:1000]])
    _write_conversations(folder, pairs[:100])
    _write_speech(folder)


def _write(path, lines):
    content = "".join(f"{json.dumps(x) if isinstance(x, dict) else x}\n" for x in lines).encode()
    _write_bytes(path, gzip.compress(content) if path.suffix == ".gz" else content)


def _write_bytes(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _write_parquet(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path)


def _write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))


def _write_pairs(folder, pairs):
    with (folder / "spm.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(side for pair in pairs for side in pair),
            model_writer=model,
            vocab_size=320,
            hard_vocab_limit=False,
            byte_fallback=True,
            minloglevel=2,
        )
    parts = {"news.{}.gz": pairs[:1000], "dev.{}": pairs[-50:], "test/a.{}": pairs[-100:-50]}
    for name, own in parts.items():
        for side, language in enumerate(("en", "de")):
            _write(folder / name.format(language), [pair[side] for pair in own])
    _write(folder / "news.docids.gz", [f"story-{number // 10}" for number in range(1000)])
    for shard in range(2):
        _write(folder / f"web/{shard}.tsv.gz", map("\t".join, pairs[1000 + shard : -100 : 2]))
    links = (" ".join(f"{n}-{n}" for n in range(len(english.split()))) for english, _ in pairs)
    _write(folder / "aligned.tsv.gz", ["\t".join([*p, next(links)]) for p in pairs[:500]])
    write_job(
        folder,
        seed=1,
        fields={"src": _TEXT_FIELD, "trg": _TEXT_FIELD},
        sources={
            "news": {"files": {"src": "news.en.gz", "trg": "news.de.gz"}, "weight": 0.3},
            "web": {"files": "web/*.tsv.gz", "columns": ["src", "trg"], "weight": 0.7},
        },
        batch={"max_tokens": 4096},
    )
    dev = {"files": {"src": "dev.en", "trg": "dev.de"}}
    write_job(folder, "valid", extends="train.toml", evaluate=True, sources={"dev": dev})


def _write_documents(folder, texts):
    records = [{"text": text} for text in texts]
    for name in ("web/0.jsonl.gz", "clean/0.jsonl.gz", "bucket/corpus/web/2026/0.jsonl.gz"):
        _write(folder / name, records)
    scores = {
        "web/0.parquet": {"meta.score": 4},
        "hub/team/corpus/data/0.parquet": {"meta": {"score": 4}},
    }
    for name, score in scores.items():
        tags = {"lang": "en", "domain": "news"} | score
        _write_parquet(folder / name, [record | tags for record in records])
    (folder / "books").mkdir()
    write_megatron(folder / "books", [[*text.encode(), 50256] for text in texts])
    _write_tar(folder / "shards/0.tar", {"cat.jpg": b"\xff\xd8", "cat.cls": b"3"})


def _write_conversations(folder, pairs):
    def turn(role, content):
        return {"role": role, "content": content}

    turns = [(turn("user", a), turn("assistant", b), turn("assistant", a)) for a, b in pairs]
    _write(folder / "sft/0.jsonl", [{"messages": [asked, good]} for asked, good, _ in turns])
    _write_parquet(
        folder / "pairs/0.parquet",
        [{"conversations": [asked], "chosen": good, "rejected": bad} for asked, good, bad in turns],
    )


def _write_speech(folder):
    talk = encoded(tone(160_000))
    for name in ("talk.wav", "recipe/talk.wav"):
        _write_bytes(folder / name, talk)
    _write_bytes(folder / "musan/noise/street/0.wav", encoded(noise(16_000)))
    for name in ("train.tsv", "meetings.tsv"):
        _write(folder / name, ["path\tstart\tstop\ttext", "talk.wav\t1\t3\tgood morning"])
    _write(folder / "aligned.tsv", ["audio\tphones", "talk.wav\t" + " ".join(["7"] * 1000)])
    features = {name: plain_matrix(noise(400).reshape(5, 80)) for name in ("talk-1", "talk-2")}
    write_kaldi(
        folder / "recipe/data/train",
        wav_scp=["talk talk.wav"],
        segments=["talk-1 talk 0.5 2.5", "talk-2 talk 7 -1"],
        text=["talk-1 good morning", "talk-2 thank you"],
        feats_scp=write_ark(folder / "recipe/raw.ark", features),
    )
    _write(folder / "cuts_train.jsonl.gz", [cut("hello", 4, 1.5)])
    _write_tar(folder / "tarred/audio_0.tar", {"talk.wav": talk})
    entry = {"audio_filepath": "talk.wav", "duration": 10, "text": "hello", "shard_id": 0}
    _write(folder / "tarred/tarred_audio_manifest.json", [entry])
