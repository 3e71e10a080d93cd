"""Makes small data of every kind, for the tutorial and for the examples' own job files.

python examples/toy_data.py FOLDER
"""

import argparse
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
LAST_FILE = "speech.tsv"  # Once it is there, so are all the others.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, or one that this script made")
    folder = parser.parse_args().folder
    if not (folder / LAST_FILE).exists():
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            parser.error(f"{folder} is in use, and nothing is overwritten; name a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        write_all(folder)
    print(f"The toy data is in {folder}.")


def toy_job(name: str) -> Path:
    """Return an example's own job file, whose data lies in `data/` beside it."""
    data = HERE / "data"
    data.mkdir(exist_ok=True)
    with FileLock(data / ".lock"):  # Every rank comes here.
        if not (data / LAST_FILE).exists():
            write_all(data)
    return HERE / f"{name}.toml"


def write_all(data: Path) -> None:
    write_numbers(data)
    write_conversations(data)
    write_documents(data)
    write_tones(data)


def write_documents(data: Path) -> None:
    """Python's language reference, as text and as a file of token ids."""
    documents = [json.dumps({"text": text}) for text in topics.values()]
    write_lines(data / "python-reference.jsonl", documents)
    ids = [id_ for text in topics.values() for id_ in (*text.encode(), BYTES_EOS)]
    np.array(ids, np.uint16).tofile(data / "python-reference.bin")


def write_numbers(data: Path) -> None:
    """Digits read aloud: short rows in parallel files, and longer ones in a TSV."""
    rng = random.Random(0)

    def pair(longest: int) -> list[str]:
        digits = rng.choices(range(10), k=rng.randint(1, longest))
        return [" ".join(words[digit] for digit in digits) for words in (ENGLISH, GERMAN)]

    short = [pair(6) for _ in range(2000)]
    write_lines(data / "train.en", [english for english, _ in short])
    write_lines(data / "train.de", [german for _, german in short])
    write_lines(data / "web.tsv", ["\t".join(pair(16)) for _ in range(5000)])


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
    rng, manifest = np.random.default_rng(0), ["path\tspeaker\ttext"]
    (data / "clips").mkdir(exist_ok=True)
    for number in range(200):
        word, speaker = ENGLISH[number % 10], number % 3
        times_s = np.arange(rng.integers(600, 1000)) / SAMPLE_RATE
        pitches_hz = [200 + 120 * (ord(letter) - ord("a")) + 10 * speaker for letter in word]
        notes = [np.sin(2 * np.pi * hz * times_s) * np.hanning(len(times_s)) for hz in pitches_hz]
        samples = np.concatenate(notes) + rng.normal(0, 0.02, len(word) * len(times_s))
        with wave.open(str(data / f"clips/{number}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((samples * 10_000).astype("<i2").tobytes())
        manifest.append(f"clips/{number}.wav\tvoice{speaker}\t{word}")
    write_lines(data / LAST_FILE, manifest)


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
