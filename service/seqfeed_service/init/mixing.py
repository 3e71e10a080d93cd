"""Chooses which sources stream, and gives them the weights that a streaming source calls for."""

from seqfeed_service.files.compression import compression_of
from seqfeed_service.init.draft import Draft, Line
from seqfeed_service.init.guess import Kind
from seqfeed_service.init.sources import Source
from seqfeed_service.job.built_ins import FORMATS
from seqfeed_service.util.messages import quoted

STREAMING_BYTES_MIN = 10**9
# Parallel files stream from front to back with their lines uncounted, so they are prepared for
# longer. A line of a manifest stands for a whole recording, so those stream sooner.
_PARALLEL_FACTOR, _MANIFEST_FACTOR = 10, 0.1
_SHARDS_TO_MIX_MIN = 16


def mix_and_stream(draft: Draft, kind: Kind, sources: dict[str, Source]) -> None:
    large = {name: source for name, source in sources.items() if _is_large(source)}
    for name, source in large.items():
        said = (
            f"The source {name!r} has about {source.size_bytes / 1e9:,.1f} GB, so it is read as "
            "it is needed, and shuffled some shards at a time. Without this line, the first batch "
            "waits until all is prepared, and then all is shuffled."
        )
        draft.sources[name]["streaming"] = Line(True).assuming(said, *_streaming_cautions(source))
    if len(sources) == 1:
        return
    if not large:
        first = next(iter(draft.sources.values()))
        first["files"] = first["files"].assuming(
            f"An epoch is one pass over each of the sources {quoted(sources)}. For other shares, "
            "give each a weight."
        )
        return
    total = sum(each.size_bytes for each in sources.values())
    for name, source in sources.items():
        draft.sources[name]["weight"] = Line(float(f"{source.size_bytes / total:.2g}")).assuming(
            "Beside a streaming source each one needs a weight, and these go by the files' sizes. "
            "The epoch is then endless, unless you set epoch_size."
        )
    if kind not in (Kind.SPEECH, Kind.RECORDS):
        draft.mix["by"] = Line(next(iter(draft.fields)), "The weights are shares of its tokens.")


def _streaming_cautions(source: Source) -> list[str]:
    first, is_parallel = source.shards[0], source.corpus.is_parallel
    is_cut = FORMATS[first.format].has_sections and not compression_of(first.files[0].path)
    said = []
    if len(source.shards) < _SHARDS_TO_MIX_MIN and (is_parallel or not is_cut):
        said.append(
            f"Streamed, {source.corpus.shown} can only be read from front to back, which is hardly "
            "a shuffle. If the records are sorted or grouped, split them into many shards, or do "
            "not stream."
        )
    if is_parallel:
        said.append("Parallel files that stream are not counted first, so compare their wc -l.")
    return said


def _is_large(source: Source) -> bool:
    if FORMATS[source.shards[0].format].folders:  # Kaldi sorts by speaker, and would stream so.
        return False
    is_manifest = source.guess.kind is Kind.SPEECH and source.shards[0].has_lines
    factor: float = _PARALLEL_FACTOR if source.corpus.is_parallel else 1
    factor *= _MANIFEST_FACTOR if is_manifest else 1
    return source.size_bytes >= STREAMING_BYTES_MIN * factor
