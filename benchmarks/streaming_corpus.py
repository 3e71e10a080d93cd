"""Corpora of any size for the streaming benchmarks, made of copies of one file of documents."""

import gzip
import json
import random
from pathlib import Path

from streaming_trial import LENGTH, ROWS

VARIANTS = 4


class Shards:
    """Each shard holds all the documents, in one of a few orders. Copies are hard links."""

    def __init__(self, folder: Path, documents: Path, model: Path) -> None:
        self.folder, self.model = folder, model.absolute()
        texts = [
            json.loads(line)["text"]
            for line in gzip.decompress(documents.read_bytes()).splitlines()
        ]
        lines = [json.dumps({"text": text}) + "\n" for text in texts]
        self.documents, self.text_bytes = len(texts), sum(len(text.encode()) for text in texts)
        self._variants = [folder / f"variant{number}.gz" for number in range(VARIANTS)]
        for number, path in enumerate(self._variants):
            random.Random(number).shuffle(lines)
            path.write_bytes(gzip.compress("".join(lines).encode(), 6))
        self.stored_bytes = self._variants[0].stat().st_size

    def corpus(self, shards: int, repeats: int = 1, **keys: str) -> Path:
        """Return a folder with `data/` and `job.toml`. A shard has `repeats` copies of them."""
        folder = self.folder / f"{shards}x{repeats}"
        if not folder.exists():
            (folder / "data").mkdir(parents=True)
            originals = self._variants if repeats == 1 else [self._large(repeats)]
            for number in range(shards):
                link = folder / f"data/{number:05}.jsonl.gz"
                link.hardlink_to(originals[number % len(originals)])
        self.write_job(folder, **keys)
        return folder

    def write_job(
        self, folder: Path, files: str = "data/*.gz", tokenizer: str = "", more: str = ""
    ) -> None:
        (folder / "state.json").unlink(missing_ok=True)
        (folder / "job.toml").write_text(
            f'fields.text.tokenizer = "{tokenizer or self.model}"\n'
            f'sources.web = {{ files = "{files}", streaming = true }}\n'
            f'pack = {{ field = "text", length = {LENGTH} }}\n'
            f"batch.max_rows = {ROWS}\n{more}\n"
        )

    def _large(self, repeats: int) -> Path:
        with open(path := self.folder / f"large{repeats}.gz", "wb") as file:
            for number in range(repeats):
                file.write(self._variants[number % VARIANTS].read_bytes())
        return path
