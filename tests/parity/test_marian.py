"""Marian's recorded batches."""

import pytest

from support.jobs import needs_shared, reference, write_job
from support.recorded import compare, recorded

pytestmark = needs_shared
OVERSHOOTS = "fault: every full batch goes over mini-batch-words; max_unpadded_tokens is hard"
LEFT_OUT = {
    "pop_order_ties": "the order of ties is an artefact of a heap; ours keep drawn order",
    "words30_trg": OVERSHOOTS,
    "words30_src": OVERSHOOTS,
    "words30_one_window_mb2": OVERSHOOTS,
    "words_exact_boundary": OVERSHOOTS,
    "maxlen10_drop_threads2": "fault: dropped lines use window slots",
    "all_dropped_window_threads2": "fault: a window of dropped lines ends the epoch",
    "fit_none": "fault: `none` reverses the window, which moves every cut",
    "fit_push_back": "fault: `none` reverses the window; checked below on the reversed corpus",
}


def run(folder, case, epochs=1, **keys):
    options, corpus = case["options"], recorded("marian")["corpora"][case["corpus"]]
    for side in ("src", "trg"):
        (folder / side).write_text("".join("w " * n + "\n" for n in corpus[f"{side}_words"]))
    (folder / "vocab.yml").write_text("</s>: 0\n<unk>: 1\nw: 2\n")
    field = {"tokenizer": "vocab.yml", "max_length": options["max-length"]}
    field["too_long"] = "crop" if options.get("max-length-crop") else "drop"
    sort = options["maxi-batch-sort"]
    batch = {
        "window": options["mini-batch"] * options["maxi-batch"],
        "sort": sort != "none",
        "shuffle": options["shuffle"] != "none",
        "balance": False,
    }
    if "fit_table" in case:
        batch["fit"] = [[entry["lengths"][0], entry["sentences"]] for entry in case["fit_table"]]
    elif "mini-batch-words" in options:
        batch["max_unpadded_tokens"] = options["mini-batch-words"]
    else:
        batch["max_rows"] = options["mini-batch"]
    job = write_job(
        folder,
        fields={"src": field, "trg": field},
        sources={"a": {"files": {"src": "src", "trg": "trg"}}},
        sort_by=["src", "trg"] if sort == "src" else ["trg", "src"],
        batch=batch,
        **{"order": "shuffle" if options["shuffle"] == "data" else "stored"} | keys,
    )
    with reference(job) as loader:
        return [batch for _ in range(epochs) for batch in loader]


def ours(batches):
    return [(b.epoch + 1, sorted(b.ids.tolist()), int(b.lengths["trg"].sum())) for b in batches]


def theirs(case):
    return [(b["epoch"], b["ids"], b["target_tokens"]) for b in case["batches"]]


def by_window(batches, size):
    """Each epoch's batches, `size` at a time, without their order."""
    epochs = [[each for each in batches if each[0] == epoch] for epoch in (1, 2)]
    return [sorted(own[n : n + size]) for own in epochs for n in range(0, len(own), size)]


def case_named(name):
    return next(case for case in recorded("marian")["cases"] if case["name"] == name)


def test_recorded_cases(tmp_path):
    def check(case):
        options, expected = case["options"], theirs(case)
        if options["maxi-batch-sort"] == "none":
            # Marian hands out each window backwards, so windows are compared, not batches.
            return check_unsorted(case)
        got = ours(run(tmp_path, case, epochs=expected[-1][0]))
        if options["shuffle"] == "none":
            assert got == expected
        elif options["shuffle"] == "batches":
            assert by_window(got, options["maxi-batch"]) == by_window(
                expected, options["maxi-batch"]
            )
            assert got[:12] != theirs(case_named("sort_trg"))
        else:
            assert totals(got) == totals(expected)
        return None

    def check_unsorted(case):
        size, expected = case["options"]["maxi-batch"], theirs(case)
        got = ours(run(tmp_path, case))
        assert [n for _, ids, _ in got for n in ids] == sorted(
            n for _, ids, _ in expected for n in ids
        )
        assert list(map(totals, by_window(got, size))) == list(
            map(totals, by_window(expected, size))
        )

    def totals(batches):
        examples = sorted((epoch, n) for epoch, ids, _ in batches for n in ids)
        return examples, sorted(len(ids) for _, ids, _ in batches), sum(each[2] for each in batches)

    compare(recorded("marian")["cases"], lambda case: case["name"], LEFT_OUT, check)


@pytest.mark.parametrize("name", ["fit_none", "fit_push_back"])
def test_fit_cuts_as_marian_does_when_given_its_reversed_window(tmp_path, name):
    case = case_named(name)
    assert ours(run(tmp_path, case, order="reverse")) == theirs(case)


@pytest.mark.parametrize("name", ["words30_trg", "words30_src", "words30_one_window_mb2"])
def test_a_word_limit_holds_and_keeps_marians_order_of_rows(tmp_path, name):
    case = case_named(name)
    batches = run(tmp_path, case)
    assert max(batch.lengths["src"].sum() for batch in batches) <= 30
    rows = iter(n for batch in batches for n in batch.ids.tolist())
    assert [sorted(next(rows) for _ in ids) for _, ids, _ in theirs(case)] == [
        ids for _, ids, _ in theirs(case)
    ]
