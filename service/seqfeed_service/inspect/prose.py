"""The report of `seqfeed inspect`, for a person."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from rich.filesize import decimal

_BAR_WIDTH = 30
_BAD_RECORDS_SHOWN = 5


def report_lines(report: dict[str, Any]) -> Iterator[str]:
    epoch, measured = report["epoch"], report["measured"]
    about, extent = ("", "all") if measured["whole_epoch"] else ("about ", "the first")
    size = "endless"
    if epoch["steps"] is not None:
        is_estimate = measured["storage_share"] is not None and len(report["sources"]) == 1
        size = f"{about * is_estimate}{epoch['examples']:,} examples"
        size += f" in {about}{epoch['steps']:,} steps"
    yield f"an epoch: {size} (order {report['order']}, per_step {report['per_step']})"
    yield (
        f"measured: {extent} {measured['steps']:,} steps, with {measured['rows']:,} rows in "
        f"{measured['batches']:,} batches ({measured['fillers']:,} of them fillers)"
    )
    if measured["padding"]:
        yield f"padding:  {_shares(measured['padding'])}"
    if (share := measured["storage_share"]) is not None:
        limit = "storage" if share >= 0.5 else "the CPU"
        yield f"limit:    {limit}; streaming waited for storage {share:.0%} of the time"
    for name, source in report["sources"].items():
        yield from ("", f"source {name}")
        yield from (f"  {line}" for line in _source_lines(source))


def _source_lines(source: dict[str, Any]) -> Iterator[str]:
    if own := source["streaming"]:
        yield (
            f"streams  {decimal(own['stored_bytes'])} with about {own['examples']:,} examples, of "
            f"which {min(own['share_read'], 1):.1%} were read here"
        )
    of_sample = "; this, the drops and the lengths are of a sample" * bool(own)
    yield f"kept     {source['kept']:,} of {source['records']:,} records{of_sample}"
    for reason, count in source["dropped"].items():
        yield f"dropped  {count:,}: {reason}"
    for field, count in source["cropped"].items():
        yield f"cropped  {count:,}: {field} is too long"
    for reason, count in source["in_windows"]["dropped"].items():
        yield f"dropped  {count:,} in the measured windows: {reason}"
    for field, count in source["in_windows"]["cropped"].items():
        yield f"cropped  {count:,} in the measured windows: {field} is too long after transforms"
    for transform, count in source["in_windows"]["replaced"].items():
        yield f"replaced {count:,} in the measured windows: by {transform}"
    if source["unknown"]:
        yield f"unknown  {_shares(source['unknown'])} of tokens"
    if source["trained"]:
        yield f"trained  {_shares(source['trained'])} of tokens, in the measured steps"
    for warning in source["warnings"]:
        yield f"warning  {warning}"
    for bad in source["bad_records"][:_BAD_RECORDS_SHOWN]:
        yield "bad      " + bad.partition("\n")[0]
    if source["passes_per_epoch"] is not None:
        yield f"passes   {source['passes_per_epoch']:.3g} an epoch"
    mix = source["mix"]
    tokens = f"; of tokens, {_shares(mix['realised_tokens'])}" if mix["realised_tokens"] else ""
    yield f"mix      asked {mix['asked']:.1%} of examples, realised {mix['realised']:.1%}{tokens}"
    yield f"order    {_order(source['shuffle'], source['streaming'])}"
    for field, lengths in source["lengths"].items():
        yield (
            f"lengths of {field}: {lengths['min']:,} to {lengths['max']:,}, median "
            f"{lengths['median']:,}, mean {lengths['mean']:,.1f}, 99% up to {lengths['p99']:,}"
        )
        if rate := lengths.get("rate"):
            in_all = timedelta(seconds=round(lengths["seconds"]))
            yield f"  these are samples, {rate:,} to a second, and last {in_all} in all"
        yield from _histogram(lengths["histogram"])


def _order(shuffle: dict[str, Any], streaming: dict[str, Any] | None) -> str:
    if streaming and shuffle["draw"] == "shuffle":
        return (
            f"a local shuffle, within {streaming['shuffled_units']:,} of {streaming['units']:,} "
            f"units at a time; a typical batch draws on {streaming['units_in_batch']:.0f} of them"
        )
    told = {"shuffle": "shuffled over the whole source", "stored": "drawn as stored"}.get(
        shuffle["draw"], "drawn in reverse"
    )
    if shuffle["draw"] == "shuffle" and shuffle["span_blocks"]:
        told = f"a local shuffle, within {shuffle['span_blocks']} blocks at a time"
    if shuffle["distance"] is None:
        return told
    return (
        f"{told}; neighbours' distance {shuffle['distance']:.2f} (random: 1), "
        f"correlation with stored order {shuffle['correlation']:.2f} (random: 0)"
    )


def _histogram(bins: list[dict[str, int]]) -> Iterator[str]:
    most, digits = max(each["count"] for each in bins), len(f"{bins[-1]['to']:,}")
    for each in bins:
        bar = "█" * -(-_BAR_WIDTH * each["count"] // most)
        yield f"  {each['from']:>{digits},} to {each['to']:>{digits},}  {bar} {each['count']:,}"


def _shares(by_field: dict[str, float]) -> str:
    return ", ".join(f"{field} {share:.1%}" for field, share in by_field.items())
