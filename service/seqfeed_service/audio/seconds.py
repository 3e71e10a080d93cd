"""An audio field's limits in seconds. They become limits on its length, which all stages know."""

import math
from typing import Any

from seqfeed.errors import JobError
from seqfeed_service.job.schema import SECONDS_KEYS
from seqfeed_service.util.arrays import LENGTH_MAX


def in_samples(where: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Return the field's keys, with `min_length` and `max_length` in place of seconds."""
    low, high, lengths = keys.get("min_seconds"), keys.get("max_seconds"), {}
    for key, twin in SECONDS_KEYS.items():
        if keys.get(key) is None:
            continue
        if keys.get(twin) is not None:
            raise JobError(f"{where}{key} and {twin} set the same limit; keep one")
        if not keys.get("sample_rate"):
            raise JobError(f"{where}{key} needs sample_rate, at which the seconds are counted")
        samples = round(keys[key] * keys["sample_rate"], 6)  # As a float, 1.001 s is a little less.
        whole = math.ceil(samples) if key == "min_seconds" else max(math.floor(samples), 1)
        lengths[twin] = min(whole, LENGTH_MAX)
    if low and high and low > high:
        raise JobError(f"{where}min_seconds is above max_seconds, so nothing would be left")
    return {key: each for key, each in keys.items() if key not in SECONDS_KEYS} | lengths
