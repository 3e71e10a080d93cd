"""`seqfeed cache`."""

from collections import defaultdict
from datetime import datetime
from typing import Annotated

import typer
from rich.filesize import decimal

from seqfeed.errors import Error, printable
from seqfeed_service.cache import folder as cache_folder
from seqfeed_service.cli.options import CacheFolder, parse_size


def cache(
    folder: CacheFolder = None,
    prune: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Remove the least recently used blocks, down to this size."
        ),
    ] = None,
    no_limit: Annotated[
        bool, typer.Option("--no-limit", help="Lift the limit that --cache-size set.")
    ] = False,
) -> None:
    """List what the cache holds, or prune it. Safe while jobs run: blocks are built again."""
    from seqfeed_service.cache.cache import Cache

    root = cache_folder.cache_folder(folder)
    opened = Cache(root)
    try:
        if no_limit:
            cache_folder.lift_limit(root)
        if prune is not None:
            opened.sweep()
            print(f"freed {decimal(cache_folder.prune(root, parse_size('--prune', prune)))}")
    except OSError as fault:
        raise Error(
            f"cannot remove {fault.filename}: {fault.strerror}; run this where the cache may be "
            "written to"
        ) from None

    blocks, by_source = cache_folder.stored_blocks(root), defaultdict(list)
    for block in blocks:
        unit = opened.read("summaries", block.path.name.partition(".")[0])
        by_source[unit.meta["label"] if unit else "(not yet finished)"].append(block)
    for label, own in sorted(by_source.items(), key=lambda each: each[1][-1], reverse=True):
        used = datetime.fromtimestamp(own[-1].used_ns / 1e9).strftime("%Y-%m-%d %H:%M")
        size = decimal(sum(block.size_bytes for block in own))
        print(printable(f"{size:>9}  {len(own):>5} blocks  used {used}  {label}"))
    limit = cache_folder.size_limit(root)
    kept = [path for kind in ("summaries", "indexes") for path in opened.root.glob(f"{kind}/*")]
    in_blocks = decimal(sum(block.size_bytes for block in blocks))
    in_others = decimal(sum(path.stat().st_size for path in kept))
    bound = "no limit" if limit is None else f"limit {decimal(limit)}"
    totals = f"{in_blocks} of blocks ({bound}), and {in_others} of lengths and indexes"
    print(printable(f"{root}: {totals}"))
