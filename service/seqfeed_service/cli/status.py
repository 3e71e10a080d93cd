"""`seqfeed status`."""

from typing import Any

from seqfeed.address import DEFAULT_ADDRESS, normalize
from seqfeed.errors import printable
from seqfeed_service.cli.options import Address
from seqfeed_service.launch.ask import ask_status

_TIMEOUT_S = 3.0


def status(address: Address = DEFAULT_ADDRESS) -> None:
    """Show a daemon's streams, workers and readers."""
    report = ask_status(normalize(address), _TIMEOUT_S)
    lines = [f"stream {each['name']}: {_stream(each)}" for each in report["streams"]]
    lines += [
        f"worker {each['name']}: pid {each['pid']}, {each['tasks_finished']:,} tasks done"
        + "".join(f"; cannot serve {name}: {why}" for name, why in each["refused"].items())
        for each in report["workers"]
    ] or ["no workers"]
    lines += [
        f"reader of {each['stream']}: rank {each['rank']} of {each['world_size']}, epoch "
        f"{each['epoch']}, {each['batches']:,} batches sent, waited {each['waited_s']:.1f} s"
        for each in report["readers"]
    ] or ["no readers"]
    print(printable("\n".join(lines)))


def _stream(stream: dict[str, Any]) -> str:
    if stream["state"] == "ready":
        return f"ready, {sum(stream['examples'].values()):,} examples"
    return (
        f"failed: {stream['error']}" if stream["error"] else f"preparing, {stream['prepared']:.0%}"
    )
