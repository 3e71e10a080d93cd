"""`seqfeed cache`."""

import os
from collections import defaultdict
from datetime import datetime
from typing import Annotated

import typer
from rich.filesize import decimal

from seqfeed.errors import Error, printable
from seqfeed_service.cache import folder as cache_folder
from seqfeed_service.cache.shared import SharedCache, shared_location
from seqfeed_service.cli.options import CacheFolder, parse_size
from seqfeed_service.files.remote import is_url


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
    shared_cache: Annotated[
        str | None,
        typer.Option(
            metavar="DIR_OR_URL",
            help="Look at this shared cache instead. Its oldest blocks go first.",
        ),
    ] = None,
) -> None:
    """List what the cache holds, or prune it.

    Pruning is safe while jobs run, since they build the blocks again.
    """
    from seqfeed_service.cache.cache import Cache

    if shared_cache:
        if folder or no_limit:
            raise Error(
                "--cache and --no-limit are for a node's own cache; leave out --shared-cache"
            )
        _shared(SharedCache(shared_location(shared_cache)), prune)
        return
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
    labels: dict[str, str] = {}
    for block in blocks:
        name = block.path.name.partition(".")[0]
        if name not in labels:  # A streamed block has its label in itself.
            is_streamed = block.path.parent.name == "streamed"
            entry = opened.read("streamed", block.path.name) if is_streamed else None
            entry = entry or opened.read("summaries", name)
            labels[name] = entry.meta["label"] if entry else "(not yet finished)"
        by_source[labels[name]].append(block)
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


def _shared(shared: SharedCache, prune: str | None) -> None:
    if not (is_url(shared.location) or os.path.isdir(shared.location)):
        raise Error(f"there is no folder {shared.location}")
    if prune is not None:
        print(f"freed {decimal(shared.prune(parse_size('--prune', prune)))}")
    entries = shared.entries()
    size = decimal(sum(each.size_bytes for each in entries))
    print(printable(f"{shared.location}: {size} in {len(entries):,} entries"))
