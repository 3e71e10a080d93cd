"""Makes the data that the examples' own job files name, in `data/` beside them."""

import json
import random
import wave
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from filelock import FileLock

HERE = Path(__file__).parent
ENGLISH = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
GERMAN = ["null", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun"]
SAMPLE_RATE = 8000
BYTES_EOS = 258


def toy_job(name: str) -> Path:
    data = HERE / "data"
    data.mkdir(exist_ok=True)
    with FileLock(data / ".lock"):  # Every rank comes here.
        if not (data / "python-reference.bin").exists():  # It is written last.
            write_numbers(data)
            write_tones(data)
            documents = [json.dumps({"text": text}) for text in topics.values()]
            write_lines(data / "python-reference.jsonl", documents)
            write_conversations(data)
            ids = [id_ for text in topics.values() for id_ in (*text.encode(), BYTES_EOS)]
            np.array(ids, np.uint16).tofile(data / "python-reference.bin")
    return HERE / f"{name}.toml"


def write_numbers(data: Path) -> None:
    """Digits read aloud: few and short in parallel files, many and long in a TSV."""
    rng = random.Random(0)

    def pair(longest: int) -> list[str]:
        digits = rng.choices(range(10), k=rng.randint(1, longest))
        return [" ".join(words[digit] for digit in digits) for words in (ENGLISH, GERMAN)]

    short = [pair(4) for _ in range(500)]
    write_lines(data / "short.en", [english for english, _ in short])
    write_lines(data / "short.de", [german for _, german in short])
    write_lines(data / "long.tsv", ["\t".join(pair(16)) for _ in range(5000)])


def write_conversations(data: Path) -> None:
    """A user asks for digits in German. The rejected answer stays in English."""
    rng, conversations, preferences = random.Random(0), [], []
    for _ in range(500):
        digits = rng.choices(range(10), k=rng.randint(1, 4))
        english, german = (" ".join(words[n] for n in digits) for words in (ENGLISH, GERMAN))
        prompt = [{"role": "user", "content": f"In German: {english}"}]
        conversations.append({"messages": [*prompt, {"role": "assistant", "content": german}]})
        preferences.append({"prompt": prompt, "chosen": german, "rejected": english})
    write_lines(data / "conversations.jsonl", list(map(json.dumps, conversations)))
    write_lines(data / "preferences.jsonl", list(map(json.dumps, preferences)))


def write_tones(data: Path) -> None:
    """A voice that hums one note a letter."""
    rng, manifest = np.random.default_rng(0), []
    for number in range(200):
        word, speaker = ENGLISH[number % 10], number % 3
        times_s = np.arange(rng.integers(600, 1000)) / SAMPLE_RATE
        pitches_hz = [200 + 120 * (ord(letter) - ord("a")) + 10 * speaker for letter in word]
        notes = [np.sin(2 * np.pi * hz * times_s) * np.hanning(len(times_s)) for hz in pitches_hz]
        samples = np.concatenate(notes) + rng.normal(0, 0.02, len(word) * len(times_s))
        with wave.open(str(data / f"{number}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((samples * 10_000).astype("<i2").tobytes())
        manifest.append(f"{number}.wav\tvoice{speaker}\t{word}")
    write_lines(data / "tones.tsv", manifest)


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
