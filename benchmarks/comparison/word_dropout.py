"""The function that both sides run on every example, and the same as a batched transform."""

from typing import Any

DROPPED = 0.1


def drop_words(example: dict[str, Any], context: Any) -> dict[str, Any]:
    source = example["src"]
    kept = context.rng.random(len(source)) >= DROPPED
    kept[-1] = True  # The eos.
    example["src"] = source[kept]
    return example


def drop_words_at_once(examples: dict[str, Any], context: Any) -> dict[str, Any]:
    source = examples["src"]
    kept = context.rng.random(len(source.values)) >= DROPPED
    kept[source.offsets[1:] - 1] = True  # Each eos.
    examples["src"] = source.keep_items(kept)
    return examples
