"""`seqfeed status`."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from seqfeed.errors import Error, Unavailable, printable
from seqfeed.net.address import DEFAULT_ADDRESS, normalize
from seqfeed.net.protocol import HEARTBEAT_S
from seqfeed_service.cli.options import Address, KeyFile
from seqfeed_service.launch.ask import ask_status
from seqfeed_service.util.time_left import in_words

Report = dict[str, Any]
_ANSWER_WAIT_S = 3.0
_READY_WAIT_S = 120.0
_READY_POLL_S = 0.2
_ROWS_MAX = 16


def status(
    address: Address = DEFAULT_ADDRESS,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Show the status anew each second.")
    ] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until every stream is prepared and has a worker.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="Wait this long for an answer, or with --wait for progress.",
            show_default=f"{_ANSWER_WAIT_S:g}; with --wait, {_READY_WAIT_S:g}",
        ),
    ] = None,
    key_file: KeyFile = None,
) -> None:
    """Show a service's streams, workers and readers, and whether trainers wait for data."""
    address = normalize(address)
    if timeout is None:
        timeout = _READY_WAIT_S if wait else _ANSWER_WAIT_S

    def ask() -> Report:
        return ask_status(address, timeout, key_file)

    render: Callable[[Report], str] = json.dumps if as_json else _as_text
    text = render(_once_ready(ask, timeout) if wait else ask())
    while True:
        if watch and not as_json:
            from rich.console import Console

            Console().clear()
        print(text + "\n" * (watch and not as_json), flush=True)
        if not watch:
            return
        time.sleep(HEARTBEAT_S)
        try:
            text = render(ask())
        except Unavailable as silence:  # A restart is just what someone may be watching for.
            text = json.dumps({"error": str(silence)}) if as_json else str(silence)


def _once_ready(ask: Callable[[], Report], timeout_s: float) -> Report:
    progress, moved_at_s = None, 0.0
    while not (report := ask())["ready"]:
        for stream in report["streams"]:
            if stream["error"]:
                raise Error(f"stream {stream['name']!r} cannot be served: {stream['error']}")
        if (now := [each["progress"] for each in report["streams"]]) != progress:
            progress, moved_at_s = now, time.monotonic()
        elif time.monotonic() - moved_at_s > timeout_s:
            print(_as_text(report), file=sys.stderr)
            raise Unavailable(f"the service is not ready, and made no progress in {timeout_s:g} s")
        time.sleep(_READY_POLL_S)
    return report


def _as_text(report: Report) -> str:
    memory = report["memory"]
    lines = [report["verdict"], ""]
    for stream in report["streams"]:
        lines += _stream(stream)
    lines += [f"memory: {decimal(memory['held_bytes'])} of {decimal(memory['budget_bytes'])}", ""]
    workers = sorted(report["workers"], key=lambda each: (not each["refused"], not each["slow"]))
    heads: Sequence[str] = ("worker", "pid", "busy", "cpu", "memory", "tasks", "")
    lines += _table(heads, map(_worker, workers)) or ["no workers; `seqfeed worker` starts some"]
    readers = sorted(report["readers"], key=lambda r: (-round(r["waiting"], 2), r["rank"]))
    heads = ("reader", "rank", "epoch", "batches", "batches/s", "waiting", "via", "")
    lines += ["", *(_table(heads, map(_reader, readers)) or ["no readers"])]
    return printable("\n".join(lines))


def _stream(stream: Report) -> list[str]:
    name = f"stream {stream['name']}"
    if stream["error"]:
        return [f"{name}: failed: {stream['error']}"]
    if outage := stream.get("outage"):
        return [f"{name}: preparing failed, and is tried again: {outage}"]
    if stream["state"] != "ready":
        left = (
            f", about {in_words(seconds)} left" if (seconds := stream.get("seconds_left")) else ""
        )
        return [f"{name}: preparing, {stream['prepared']:.0%}{left}"]
    examples = f", {sum(stream['examples'].values()):,} examples" * bool(stream["examples"])
    lines = [f"{name}: ready{examples}"]
    for source, own in list(stream.get("streaming", {}).items())[:_ROWS_MAX]:
        lines.append(
            f"  {source} streams {decimal(own['stored_bytes'])}: read ahead to "
            f"{own['share_read']:.1%} of pass {own['pass']}; last shuffled together: "
            f"{own['shuffled_examples']:,} examples of {own['shuffled_units']:,} of its "
            f"{own['units']:,} units"
        )
    if limit := stream.get("limit"):
        lines.append(
            f"  reading is limited by {'the CPU' if limit == 'cpu' else limit}: it waits for "
            f"storage {stream['storage_share']:.0%} of the time"
        )
    if sent := sum(stream["mix"].values()):
        mix = sorted(stream["mix"].items(), key=lambda each: -each[1])
        shares = [f"{source} {count / sent:.1%}" for source, count in mix[:_ROWS_MAX]]
        lines += [
            f"  sending {stream['batches_per_s']:,.1f} batches/s, {stream['examples_per_s']:,.0f} "
            f"examples/s, {decimal(round(stream['bytes_per_s']))}/s",
            f"  mix of {sent:,} examples sent: {', '.join(shares)}"
            + ", ..." * (len(mix) > _ROWS_MAX),
        ]
    run = sorted(stream.get("run", {}).items(), key=lambda each: -each[1]["examples"])
    for source, own in run[:_ROWS_MAX]:
        tokens = "".join(f", {count:,} tokens of {name}" for name, count in own["tokens"].items())
        lines.append(f"  the run has taken of {source}: {own['passes']:,.2f} passes{tokens}")
    return lines


def _worker(worker: Report) -> Sequence[str]:
    notes = [f"cannot serve {name}: {why}" for name, why in worker["refused"].items()]
    notes += ["slow"] * worker["slow"] + [f"in {worker['doing']}"] * bool(worker["doing"])
    use = (f"{worker['busy']:.0%}", f"{worker['cpu']:.0%}", decimal(worker["memory_bytes"]))
    tasks = f"{worker['tasks_finished']:,}"
    return worker["name"], str(worker["pid"]), *use, tasks, "; ".join(notes)


def _reader(reader: Report) -> Sequence[str]:
    return (
        reader["stream"],
        f"{reader['rank']} of {reader['world_size']}",
        str(reader["epoch"]),
        f"{reader['batches']:,}",
        f"{reader['batches_per_s']:,.1f}",
        f"{reader['waiting']:.0%}",
        "memory" if reader.get("shares_memory") else "socket",
        "failed" * reader["failed"],
    )


def _table(heads: Sequence[str], body: Iterable[Sequence[str]]) -> list[str]:
    """Lay out rows of a name, figures and a note under their heads. No rows give no lines."""
    if not (rows := list(body)):
        return []
    shown = [heads, *rows[:_ROWS_MAX]]
    first, *widths, _ = (max(map(len, column)) for column in zip(*shown, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, figures, widths), note]).rstrip()
        for name, *figures, note in shown
    ]
    more = len(rows) - _ROWS_MAX
    return lines + [f"and {more} more, which --json lists"] * (more > 0)
