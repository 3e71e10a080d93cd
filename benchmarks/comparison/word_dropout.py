"""The function that both sides run on every example."""

from typing import Any

DROPPED = 0.1


def drop_words(example: dict[str, Any], context: Any) -> dict[str, Any]:
    source = example["src"]
    kept = context.rng.random(len(source)) >= DROPPED
    kept[-1] = True  # The eos.
    example["src"] = source[kept]
    return example
