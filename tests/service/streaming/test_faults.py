"""What is wrong with a streaming job or its data is told, at the same batch on every route."""

import gzip
import os
import warnings

import pytest

import seqfeed
from seqfeed_service.streaming import source
from support.jobs import SHARED, needs_shared, read_epoch, reference, snapshot, snapshots, write_job
from support.streaming import numbers, streaming_job, take, write_shards

WIDE = {"files": "a/*", "streaming": True, "interleave": 1024}
B = {"b": {"files": "a/000.jsonl.gz", "weight": 1}}


@pytest.mark.parametrize(
    ("own", "keys", "told"),
    [
        ({"streaming": None}, {}, "interleave needs streaming"),
        ({"interleave": 0}, {}, "interleave"),
        ({"interleave": 5000}, {}, "interleave"),
        ({"draw": "stored"}, {}, "interleave shuffles"),
        ({"repeat": 2}, {}, "sources.a.repeat needs every source's size"),
        ({"shuffle_span": 2}, {}, "shuffle_span.*interleave"),
        ({"key": "n", "unique_keys": True}, {}, "unique_keys needs the whole source"),
        ({"split": [0, 0.5]}, {}, "set split_by"),
        ({"split": [0, 0.5], "split_by": "position"}, {}, "set split_by"),
        ({"key": "n"}, {"concat": {"groups": "train.toml"}}, "concat.groups needs the whole"),
        ({}, {"order": "sorted"}, "order 'sorted' needs the whole"),
        ({}, {"order": "reverse"}, "order 'reverse' needs the whole"),
        ({}, {"order": "laplace", "laplace_bin": 5}, "order 'laplace' needs the whole"),
        ({}, {"sources": {str(n): WIDE for n in range(16)}}, "16,384 in all"),
        ({}, {"partition_epoch": 2}, "partition_epoch"),
        ({}, {"mix": {"temperature": 2}}, "mix.temperature"),
        ({}, {"mix": {"sizes": "pad_to_most"}}, "mix.sizes"),
        ({"weight": 1}, {"mix": {"mode": "polling"}, "sources": B}, "polling"),
        ({"weight": 1}, {"mix": {"schedule": [{"after": 5, "temperature": 2}]}}, "temperature"),
        ({}, {"sources": {"b": {"files": "a/*"}}}, "every source needs a weight"),
        ({}, {"sources": {"b": {"files": "a/*"}}, "evaluate": True}, "only by itself"),
    ],
)
def test_what_needs_the_whole_source_is_refused(tmp_path, own, keys, told):
    with pytest.raises(seqfeed.JobError, match=told):
        reference(streaming_job(tmp_path, source=own, **keys))


def test_a_reader_may_not_ask_for_an_order_by_length(tmp_path):
    with pytest.raises(seqfeed.JobError, match="order 'sorted' needs the whole"):
        reference(streaming_job(tmp_path), order="sorted")


def until_error(loader):
    batches, state = [], loader.state_dict()
    with pytest.raises(seqfeed.DataError) as caught:  # noqa: PT012
        for batch in loader:
            batches.append(snapshot(batch))
            state = loader.state_dict()
    return batches, str(caught.value), state


def damage(path):
    content = path.read_bytes()
    path.write_bytes(content[:-40] + bytes(40))


def fractions(path):
    path.write_bytes(gzip.compress(b'{"n": 0.5, "src": [1], "trg": [1]}\n'))


def other_columns(path):
    path.write_bytes(gzip.compress(b'{"n": 1, "text": [1]}\n'))


def huge_ids(path):
    path.write_bytes(gzip.compress(b'{"n": 1, "src": [9000000000], "trg": [1]}\n'))


@pytest.mark.long
@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (damage, "damaged"),
        (fractions, "field 'n' holds fractions"),
        (other_columns, "has the columns"),
        (huge_ids, "does not fit int32"),
    ],
)
def test_a_fault_deep_in_the_run_comes_at_one_batch_everywhere(tmp_path, spoil, told):
    job = streaming_job(tmp_path, [40] * 12, order="stored", batch={"max_rows": 5, "window": 30})
    spoil(tmp_path / "a/009.jsonl.gz")
    options = [{"rank": rank, "world_size": 2} for rank in range(2)]
    with seqfeed.local(job, workers=2, **options[0]) as first:
        found = [until_error(first)]
        with seqfeed.local(job, workers=2, **options[1]) as second:
            found.append(until_error(second))
    for own, served in zip(options, found, strict=True):
        with reference(job, **own) as loader:
            assert until_error(loader) == served
    (batches, text, state), (others, *rest) = found
    assert (len(batches), [text, state]) == (len(others), rest)
    assert len(batches) >= 30
    assert "009.jsonl.gz" in text
    assert told in text
    with reference(job, 0, 2, cache=tmp_path / "cold") as loader:
        loader.load_state_dict(state)
        assert until_error(loader)[:2] == ([], text)


@pytest.mark.parametrize(
    ("spoil", "keys"), [(damage, {}), (fractions, {"n": {"dtype": "float32"}})]
)
def test_the_run_goes_on_once_the_fault_is_mended(tmp_path, spoil, keys):
    def job(**fields):
        batch, fields = {"max_rows": 5, "window": 30}, {"n": {}, "src": {}} | fields
        own = {"a": {"files": "a/*", "streaming": True}}
        return write_job(tmp_path, order="stored", sources=own, batch=batch, fields=fields)

    write_shards(tmp_path, "a", [40] * 12)
    spoil(tmp_path / "a/009.jsonl.gz")
    with reference(job()) as loader:
        batches, _, state = until_error(loader)
    if spoil is damage:
        write_shards(tmp_path, "a", [40] * 12)
    with reference(job(**keys)) as loader, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*repeat")
        loader.load_state_dict(state, allow_changes=bool(keys))
        rest = numbers(loader)
    assert set(range(5 * len(batches), 360)) | set(range(400, 480)) <= set(rest)
    assert not set(range(1, 250)) & set(rest)


def with_bad_lines(folder, **keys):
    job = streaming_job(folder, [40] * 12, order="stored", **keys)
    for shard in (3, 7, 11):
        path = folder / f"a/{shard:03}.jsonl.gz"
        path.write_bytes(path.read_bytes() + gzip.compress(b"{broken\n"))
    return job


def test_each_bad_record_that_is_skipped_is_named_once(tmp_path):
    job = with_bad_lines(tmp_path, on_error="skip", max_errors=3)
    with reference(job) as loader, pytest.warns(UserWarning, match="skipped a bad") as heard:
        assert numbers(loader) == numbers(loader) == list(range(480))
    named = [str(each.message).split("/a/")[1].split(":")[0] for each in heard]
    assert named == [f"{shard:03}.jsonl.gz, line 41" for shard in (3, 7, 11)]


@pytest.mark.filterwarnings("ignore:.*skipped a bad")
def test_max_errors_counts_over_a_pass_and_a_warm_cache_forgives_nothing(tmp_path):
    with pytest.raises(seqfeed.DataError, match="more than max_errors = 2"):
        read_epoch(with_bad_lines(tmp_path, on_error="skip", max_errors=2))
    job = tmp_path / "train.toml"
    job.write_text(job.read_text().replace('on_error = "skip"\nmax_errors = 2', ""))
    with pytest.raises(seqfeed.DataError, match=r"003.jsonl.gz, line 41"):
        read_epoch(job)


def test_a_finding_in_a_late_shard_warns_once(tmp_path):
    for shard in range(9):
        cell = '"a ""b"""' if shard > 5 else "a"
        (tmp_path / f"{shard}.tsv").write_text("x\ty\n" + f"{cell}\tb\n" * (50 + shard))
    keys = {"order": "stored", "batch": {"max_rows": 10, "window": 20}}
    job = write_job(tmp_path, sources={"a": {"files": "*.tsv", "streaming": True}}, **keys)
    with reference(job) as loader:
        take(loader, 20)
        with pytest.warns(UserWarning, match="source 'a'.*quot") as heard:
            list(loader)
    assert len(heard) == 1


@pytest.mark.usefixtures("_small_blocks")
def test_wholly_filtered_shards_are_passed_over(tmp_path):
    (tmp_path / "keys.txt").write_text("".join(f"{n}\n" for n in range(100, 110)))
    job = streaming_job(tmp_path, source={"key": "n", "keep_keys": "keys.txt"})
    assert sorted(numbers(read_epoch(job))) == list(range(100, 110))


@pytest.mark.parametrize(("limit", "told"), [(1 << 20, "keeps 0 of 165"), (10, "nothing of its")])
def test_a_source_that_keeps_nothing_is_an_error(tmp_path, monkeypatch, limit, told):
    monkeypatch.setattr(source, "SAMPLE_BYTES_MAX", limit)
    job = streaming_job(tmp_path, fields={"src": {"min_length": 99}})
    with pytest.raises(seqfeed.DataError, match=f"{told}.*src is too short"):
        read_epoch(job)


@pytest.mark.parametrize("change", ["rewritten", "removed"])
def test_a_file_that_changes_before_it_is_reached_is_an_error(tmp_path, change):
    job = streaming_job(tmp_path, [40] * 12, order="stored")
    with reference(job) as loader:
        os.utime(path := tmp_path / "a/009.jsonl.gz", (0, 0))
        if change == "removed":
            path.unlink()
        with pytest.raises(seqfeed.DataError, match=r"009.jsonl.gz.* running"):
            snapshots(loader)


@pytest.mark.long
@needs_shared
@pytest.mark.parametrize("corpus", ["ntrex", "geneval", "tatoeba"])
def test_real_pairs_that_are_out_of_step_warn_before_their_first_batch(tmp_path, corpus):
    def job(skipped):
        for side, first in (("en", 0), ("de", skipped)):
            text = gzip.decompress((SHARED / f"data/mt/{corpus}.{side}.gz").read_bytes())
            (tmp_path / side).write_bytes(b"".join((text.splitlines(True) * 40)[first:]))
        own = {"files": {"src": "en", "trg": "de"}, "streaming": True}
        return write_job(tmp_path, sources={"a": own}, batch={"max_rows": 100, "window": 1000})

    with reference(job(0)) as loader:
        take(loader, 1)
    with reference(job(1)) as loader:
        with pytest.warns(UserWarning, match="'trg' seems to be out of step"):
            take(loader, 1)
        with pytest.raises(seqfeed.DataError, match="pairs so far may have been wrong"):
            list(loader)
