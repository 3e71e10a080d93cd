"""The status report as Prometheus metrics, over HTTP."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seqfeed.errors import Error
from seqfeed.net.address import bracketed

Report = dict[str, Any]

# Each metric has a name, an entry of the report, and a help text. Counters end in _total.
_OF_SERVICE = [
    ("ready", "ready", "1 if every stream is prepared and has a worker."),
    ("waiting_ratio", "waiting", "Share of recent time that the worst-fed trainer waited."),
    ("workers_lost_total", "workers_lost", "Workers that died, fell silent or stalled."),
    ("tasks_moved_total", "tasks_moved", "Tasks that were lost or overdue, and given out again."),
]
_OF_MEMORY = [
    ("memory_held_bytes", "held_bytes", "Batches that the coordinator holds."),
    ("memory_shared_bytes", "shared_bytes", "The size of the memory that it shares."),
    ("memory_budget_bytes", "budget_bytes", "The value of --memory."),
]
_OF_STREAM = [
    ("prepared_ratio", "prepared", "How much of the stream is prepared."),
    ("sent_batches_total", "batches", "Batches sent to readers."),
    ("sent_bytes_total", "bytes", "Bytes sent to readers."),
]


@contextmanager
def serve_metrics(address: str, latest: Callable[[], Report]) -> Iterator[str]:
    """Answer scrapes at `address` (HOST:PORT) while the block runs. Yields the URL.

    `latest` is called on another thread, so it must not touch the coordinator: let it return a
    report that the coordinator's own thread took with `Coordinator.report`.
    """
    host, port = split_address(address)
    registry = CollectorRegistry()
    registry.register(_Reported(latest))
    try:
        server, thread = start_http_server(port, host, registry)
    except OSError as fault:
        raise Error(f"cannot serve metrics on {address}: {fault.strerror}") from None
    try:
        yield f"http://{bracketed(host)}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def split_address(address: str) -> tuple[str, int]:
    """Return the host and port of HOST:PORT, which may have a scheme in front."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        if parts.hostname and parts.port is not None:
            return parts.hostname.replace("*", "0.0.0.0"), parts.port
    except ValueError:
        pass
    raise Error(f"--metrics is {address!r}; write HOST:PORT, such as 127.0.0.1:9555 or [::1]:9555")


class _Reported(Collector):
    """Makes metrics of the latest report.

    Workers and readers are summed, since they come and go, and a label for each would grow for
    ever.
    """

    def __init__(self, latest: Callable[[], Report]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        report = self._latest()
        streams, workers = report["streams"], report["workers"]
        for table, values in ((_OF_SERVICE, report), (_OF_MEMORY, report["memory"])):
            for name, entry, text in table:
                yield _family(name, text, {(): values[entry]})
        for name, entry, text in _OF_STREAM:
            yield _family(name, text, {(each["name"],): each[entry] for each in streams}, "stream")
        mix = {(s["name"], name): count for s in streams for name, count in s["mix"].items()}
        yield _family("sent_examples_total", "Examples sent to readers.", mix, "stream", "source")
        runs = {(s["name"], name): own for s in streams for name, own in s["run"].items()}
        tokens = {(*key, f): n for key, own in runs.items() for f, n in own["tokens"].items()}
        text = "Tokens that the run has taken since its step 0."
        yield _family("run_tokens", text, tokens, "stream", "source", "field")
        passes = {key: own["passes"] for key, own in runs.items()}
        yield _family("run_passes", "The run's passes over a source.", passes, "stream", "source")
        readers = {(each["name"],): each["readers"] for each in streams}
        yield _family("readers", "Readers that are connected.", readers, "stream")
        yield _family("workers", "Workers that are connected.", {(): len(workers)})
        for name, entry, text in (
            ("workers_busy", "busy", "How many workers had a task, on recent average."),
            ("workers_cpu_cores", "cpu", "Cores that the workers used, on recent average."),
            ("workers_memory_bytes", "memory_bytes", "The workers' resident memory."),
        ):
            yield _family(name, text, {(): sum(each[entry] for each in workers)})


def _family(name: str, text: str, values: dict[Any, float], *labels: str) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"seqfeed_{name}", text, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, float(value))
    return family
