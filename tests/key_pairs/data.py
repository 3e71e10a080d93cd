"""The files and functions that the settings name.

An example has about as many items as text, ids, audio or a conversation, so one set of lengths and
limits suits all of those.
"""

import json
import random
from pathlib import Path

import numpy as np
import sentencepiece

from support.chat import dialogue, write_tokenizer
from support.jobs import write_jsonl
from support.models import WORDS, model_of
from support.speech import encoded, noise, plain_matrix, write_ark
from support.translation import as_text, model_file

RATE = 2000
_TABLE = ["id", "twin", "doc", "score", "text", "other", "links", "gappy"]
_TEMPLATE = "{{ tools | length if tools }}{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
_FUNCTIONS = """
import numpy as np

def some(record, context, every=5):
    return record if context.id % every != 1 else None

def thin(example, context):
    return example if context.rng.random() < 0.8 else None

def mark(example, context, by=1):
    return example | {"score": example["score"] + by * (1 + isinstance(context.id, int))}

def is_text(example, context):
    return example | {"score": example["score"] + isinstance(example["x"], str)}

def count(example, context):
    return example | {"score": example["score"] + context.rng.integers(1, 1000)}

def stack(rows):
    return {"sizes": np.array([len(row["x"]) for row in rows]), "seen": repr(rows)}

def count_rows(rows):
    return stack(rows) | {"count": len(rows)}

def threes(examples, context):
    return [list(range(n, min(n + 3, len(examples)))) for n in range(0, len(examples), 3)]

def last(parts, context):
    return parts[-1]

def tenfold(file, context):
    import json
    for line in file:
        yield (record := json.loads(line)) | {"score": 10 * record["score"]}
"""


def write_data(folder):
    folder = Path(folder)
    (folder / "pair_functions.py").write_text(_FUNCTIONS)
    (folder / "base.toml").write_text("seed = 5\n")
    model = _write_tokenizers(folder)
    a, b = _records(folder, model, "a", 30, 6), _records(folder, model, "b", 13, 3)
    for number in range(5):
        write_jsonl(folder / f"a{number}.jsonl", a[6 * number : 6 * number + 6])
    write_jsonl(folder / "b.jsonl", b)
    write_jsonl(folder / "fewer.jsonl", a[:20])
    (folder / "broken.jsonl").write_text(json.dumps(a[0]) + "\n" + "{\n" * 101)
    _write_table(
        folder / "a.odd", [["" if each[key] is None else each[key] for key in _TABLE] for each in a]
    )
    _write_table(folder / "joined.odd", [[each["id"], n] for n, each in enumerate(a[::-1])])
    write_jsonl(folder / "joined.jsonl", [{"id": each["id"], "rank": 7} for each in a[3:]])
    tokens = [9, 9, *(token for each in a for token in (*each["tokens"], 0))]
    np.array(tokens, "<u2").tofile(folder / "a.bin")
    lines = {
        "keep.txt": [each["id"] for each in a[5:]],
        "drop.txt": [each["id"] for each in a[::3]],
        "test.txt": [each["text"] for each in a[1::4]],
        "groups.txt": [f"a{n};a{n + 2}" for n in range(28)],
        "commas.txt": [f"a{n},a{n + 2}" for n in range(28)],
    }
    for name, own in lines.items():
        (folder / name).write_text("".join(f"{line}\n" for line in own))
    (folder / "noise.wav").write_bytes(encoded(noise(500), RATE))


def _write_tokenizers(folder):
    model_file(folder, "bpe")
    model_file(folder, "unigram")
    model = sentencepiece.SentencePieceProcessor(model_proto=model_of("unigram"))
    pieces = [model.id_to_piece(n) for n in reversed(range(model.vocab_size()))]
    (folder / "vocab.json").write_text(json.dumps({each: n for n, each in enumerate(pieces)}))
    write_tokenizer(folder, _TEMPLATE)
    (folder / "other.jinja").write_text(_TEMPLATE.replace("<s>", "<s>:"))
    return model


def _records(folder, model, source, count, words_max):
    rng, records, matrices = random.Random(source), [], {}
    for place in ("clips", "elsewhere/clips"):
        (folder / place).mkdir(parents=True, exist_ok=True)
    while (number := len(records)) < count:
        words, others = (rng.choices(WORDS, k=rng.randint(1, words_max)) for _ in range(2))
        text, name = " ".join(words) + " 2" * (number % 2), f"{source}{number}"
        tokens = model.encode(text)
        if (size := len(tokens)) % 2 or size < 4:  # A follower with a stride of 2 has to fit.
            continue
        for seed, place in enumerate(("clips", "elsewhere/clips"), 2 * number):
            stereo = noise(2 * size, seed).reshape(-1, 2)
            (folder / place / f"{name}.wav").write_bytes(encoded(stereo, RATE))
        links = {(rng.randrange(len(words)), rng.randrange(len(others))) for _ in words}
        matrices[name] = plain_matrix(noise(2 * size, number).reshape(-1, 2))
        turns = [f"{number:09}"[-max(size // 4 - 1, 1) :]] * (4 if size > 10 or number % 2 else 2)
        records.append(
            {
                "id": name,
                "twin": f"{source}{number - (number % 5 == 4)}",
                "doc": number // 4,
                "score": number + 1,
                "text": text,
                "other": " ".join(others) + "." * (number % 4 == 0),
                "links": as_text(sorted(links)),
                "gappy": as_text(sorted(links)) if number % 3 or source == "b" else None,
                "shaky": number if number % 7 != 2 else None,
                "tokens": tokens,
                "spelled": " ".join(map(str, tokens)),
                "tags": list(range(1, size + 1)),
                "halves": list(range(1, size // 2 + 1)),
                "short": list(range(1, size - 1)),
                "audio": f"clips/{name}.wav",
                "from": 1 / RATE,
                "until": (size - 1) / RATE,
                "messages": dialogue(*turns),
                "reply": dialogue(*(each + "!" for each in turns)),
                "tools": [{"name": "search"}],
            }
        )
    lines = write_ark(folder / f"{source}.ark", matrices)
    return [each | {"feats": line.split()[1]} for each, line in zip(records, lines, strict=True)]


def _write_table(path, rows):
    """It can be read only with every key that says how to read a table."""
    lines = ["A title", *(";".join(map(str, row)) for row in rows)]
    path.write_text("".join(f"{line}\n" for line in lines), "utf-16-le")
