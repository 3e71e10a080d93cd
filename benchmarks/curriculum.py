"""`examples/curriculum.toml` through `seqfeed cat`, beside OpusTrainer on `curriculum.yml`.

python benchmarks/curriculum.py CORPORA [--copies N] [--no-tags]

CORPORA is a folder of three line-parallel NAME.en.gz and NAME.de.gz, with a SentencePiece *.model.
Their alignments are made up. `tests/setup/mt_tools.sh` installs OpusTrainer.
"""

import argparse
import gzip
import json
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness import SEQFEED, print_table, ratios, scratch_folder, spread

EXAMPLES = Path(__file__).parents[1] / "examples"
OPUSTRAINER = Path(sys.prefix, "mt-tools/bin/opustrainer-train")
SOURCES = ("clean", "medium", "dirty")
STAGES = {"start": ("clean", 2), "mid": ("medium", 1), "end": ("dirty", 5)}
HINT = re.compile(r"__source__ (\S+) __target__ .*? __done__")


class Pair(NamedTuple):
    source: str
    src: str
    trg: str


def write_corpus(corpora: Path, folder: Path, copies: int, *, tags: bool) -> list[Pair]:
    """Each target starts with its pair's number, which no noise touches, so lines can be traced."""
    shutil.copy(next(corpora.glob("*.model")), folder / "vocab.spm")
    pairs, rng = [], random.Random(0)
    for source, english in zip(SOURCES, sorted(corpora.glob("*.en.gz")), strict=True):
        paths = english, english.with_name(english.name.replace(".en.", ".de."))
        sides = (gzip.decompress(path.read_bytes()).decode().split("\n")[:-1] for path in paths)
        lines = []
        for src, trg in zip(*sides, strict=True):
            words = src.split(), [str(len(pairs)), *trg.split()]
            pairs.append(Pair(source, *map(" ".join, words)))
            count, others = len(words[0]), len(words[1]) - 1
            links = (f"{n}-{1 + n * others // count}" for n in range(count) if rng.random() < 0.9)
            lines.append("\t".join([*pairs[-1][1:], *[" ".join(links) or "0-1"] * tags]) + "\n")
        (folder / f"{source}.tsv").write_text("".join(lines) * copies)
    return pairs


def write_configurations(folder: Path, *, tags: bool) -> None:
    """Without tags there are no alignments, and neither program has to tokenize."""
    theirs, ours = ((EXAMPLES / f"curriculum.{kind}").read_text() for kind in ("yml", "toml"))
    if not tags:
        theirs = re.sub(r"  - Tags.*?\n\n", "\n", theirs, flags=re.S).replace("s: 3", "s: 2")
        ours = re.sub(r'\[fields].*?\n\n|, "links"', "", ours, flags=re.S)
        ours = re.sub(r'\[\[transform]]\ncall = "terminology".*?\n\n', "", ours, flags=re.S)
    (folder / "curriculum.yml").write_text(theirs)
    (folder / "curriculum.toml").write_text(ours)


def timed(command: Sequence[object], folder: Path) -> tuple[float, list[str]]:
    with (folder / "output").open("w") as output:
        began_s = time.perf_counter()
        subprocess.run(list(map(str, command)), cwd=folder, stdout=output, check=True)
        seconds = time.perf_counter() - began_s
    return seconds, (folder / "output").read_text().split("\n")[:-1]


def noise_in(src: str, trg: str, pair: Pair) -> list[str]:
    """Name the kinds of noise that a line shows, each as often as it does."""

    def plain(text: str) -> str:
        return text.upper().rstrip(".?!,:; ")

    found, words = ["hints"] * src.count("__source__"), trg.split()
    if set(plain(trg).split()) - set(plain(pair.trg).split()):
        return [*found, "random words within a line"]
    lower = [word for word in pair.trg.split()[:-1] if word.islower() and word[:2].isalpha()]
    if lower and lower[0] not in words:
        found.append("upper case" if lower[0].upper() in words else "title case")
    found += ["end punctuation dropped"] * (trg[-1].upper() != pair.trg[-1].upper()[-1])
    return found + ["typos"] * (plain(HINT.sub(r"\1", src)) != plain(pair.src))


def measured(lines: Sequence[str], pairs: Sequence[Pair], copies: int) -> dict[str, float]:
    """Return each stage's lines and shares, and how much of each noise there is in a line."""
    sizes = Counter(pair.source for pair in pairs)
    noise, stages = Counter[str](), {name: Counter[str]() for name in STAGES}
    left = list(STAGES)
    for line in lines:
        src, trg = line.split("\t")[:2]
        number = trg.partition(" ")[0]
        if not (number.isascii() and number.isdigit() and len(src) > 0 and src[:4] != trg[:4]):
            noise["copied noise"] += 1
            continue
        pair = pairs[int(number)]
        noise.update(noise_in(src, trg, pair))
        (counts := stages[left[0]])[pair.source] += 1
        until, passes = STAGES[left[0]]
        if counts[until] >= passes * sizes[until] * copies and len(left) > 1:
            left.pop(0)
    figures: dict[str, float] = {}
    for name, counts in stages.items():
        figures[f"{name}: lines"] = counts.total()
        figures |= {f"{name}: {each}": counts[each] / counts.total() for each in SOURCES}
    return figures | {kind: count / len(lines) for kind, count in sorted(noise.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("--copies", type=int, default=2, help="How often each corpus is repeated.")
    parser.add_argument("--no-tags", action="store_false", dest="tags")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--flags", default="-j 2 -b 1000 -B 250", help="Those of OpusTrainer.")
    parser.add_argument("--json", action="store_true", help="Print just the shares and the noise.")
    options = parser.parse_args()
    theirs = [OPUSTRAINER, "-c", "curriculum.yml", "-d", "--log-level", "ERROR"]
    ours = [*SEQFEED, "cat", "curriculum.toml", "--raw", "--epochs", 0, "--workers", 2]
    commands = {
        "OpusTrainer": [*theirs, *options.flags.split(), "cat"],
        "seqfeed": [*ours, "--cache", "cache"],
    }
    rates, figures = {name: list[float]() for name in commands}, {}
    with scratch_folder() as folder:
        pairs = write_corpus(options.corpora, folder, options.copies, tags=options.tags)
        write_configurations(folder, tags=options.tags)
        for _ in range(options.rounds):
            shutil.rmtree(folder / "cache", ignore_errors=True)
            for name, command in commands.items():
                seconds, lines = timed(command, folder)
                rates[name].append(len(lines) / seconds)
                figures[name] = figures.get(name) or measured(lines, pairs, options.copies)
    if options.json:
        return print(json.dumps(figures))
    rows = {
        label: "  ".join(f"{own.get(label, 0):10.4g}" for own in figures.values())
        for label in figures["OpusTrainer"] | figures["seqfeed"]
    }
    print_table("OpusTrainer, and then seqfeed", rows)
    rows = {name: spread(own, ",.0f") for name, own in rates.items()}
    rows["ratio"] = spread(ratios(rates["seqfeed"], rates["OpusTrainer"]), ".1f")
    return print_table("Lines a second, from the start of the command, with a cold cache", rows)


if __name__ == "__main__":
    main()
