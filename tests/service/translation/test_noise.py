"""The built-ins that put noise into text. `tests/parity` holds them against OpusTrainer."""

import json
import random
import re
from collections import Counter
from itertools import count, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeed
from seqfeed import JobError
from support.containers import saved
from support.jobs import read_epoch, reference, rows, snapshots, write_job, write_jsonl
from support.processes import run_seqfeed
from support.translation import (
    ALL_NOISE,
    SIDES,
    aligned_job,
    aligned_records,
    as_text,
    model_file,
    noise,
    pairs_of,
    triples,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*unknown")
RECORDS = aligned_records(120)
KINDS = ["char_swap", "missing_char", "extra_char", "nearby_char", "similar_char"]
KINDS += ["repeated_char", "unichar", "random_space", "skipped_space"]


def outcomes(folder, src, trg, links, *transform, times=300):
    """How often each result comes of one example."""
    records = [{"src": src, "trg": trg, "links": links}] * times
    found = triples(aligned_job(folder, records, transform=list(transform)))
    return Counter((src, trg, as_text(pairs)) for src, trg, pairs in found)


@pytest.mark.parametrize(
    ("kind", "text", "wanted"),
    [
        ("char_swap", "Hat a", ["Aht a", "Hta a"]),
        ("missing_char", "ab c", ["a c", "b c"]),
        ("extra_char", "Q ü", ["WQ ü", "AQ ü", "Q üü"]),
        ("nearby_char", "P 0", ["O 0", "L 0", "P 1", "P 2"]),
        ("similar_char", "5 e", ["S e", "5 c"]),
        ("repeated_char", "a, b", ["aa, b", "a, bb"]),
        ("unichar", "all  good", ["al  good", "all  god"]),
    ],
)
def test_each_typo_within_a_word(tmp_path, kind, text, wanted):
    found = outcomes(tmp_path, text, "x y", "0-1 1-0", noise("typos", 1, ["src"], **{kind: 1}))
    assert set(found) == {(each, "x y", "0-1 1-0") for each in wanted}


def test_a_split_word_keeps_its_links_in_both_halves_and_a_joined_one_has_those_of_both(tmp_path):
    found = outcomes(tmp_path, "ab c", "x yz", "0-1 1-0", noise("typos", 1, random_space=1))
    assert set(found) == {("a b c", "x y z", "0-1 0-2 1-1 1-2 2-0")}
    joining = noise("typos", 1, ["src"], skipped_space=1)
    found = outcomes(tmp_path, "a  b c", "x y", "0-1 1-0 2-0", joining)
    assert set(found) == {("ab c", "x y", "0-0 0-1 1-0"), ("a  bc", "x y", "0-1 1-0")}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("a b.", "c d.", "0-1 1-0"), ("a b", "c d", "0-1 1-0")),
        (("a b ! ", "c d\uff01", "0-0 1-1 2-1"), ("a b", "c d", "0-0 1-1")),
        (("a?", "b\u061f", "0-0"), ("a", "b", "0-0")),
        (("a.", "b\u0964", "0-0"), ("a", "b", "0-0")),
        (("a.", "b!", "0-0"), None),
        (("a...", "b.", "0-0"), None),
        (("a ! ?", "b ?", "0-0"), None),
        ((".", "b.", "0-0"), None),
        (('a."', 'b."', "0-0"), None),
        (("", "", ""), None),
    ],
)
def test_end_punctuation_goes_only_if_both_sides_end_alike(tmp_path, before, after):
    found = outcomes(tmp_path, *before, noise("drop_end_punctuation", 1), times=1)
    assert set(found) == {after or before}


def test_copied_noise_is_the_same_on_both_sides_and_within_its_sizes(tmp_path):
    copying = noise("copy_noise", 1, min_word_length=3, max_word_length=4, max_words=2)
    found = outcomes(tmp_path, "a", "b", "0-0", copying)
    assert all(src == trg for src, trg, _ in found)
    assert {(len(src.split()), links) for src, _, links in found} == {(1, "0-0"), (2, "0-0 1-1")}
    assert {len(word) for src, *_ in found for word in src.split()} == {3, 4}
    assert len({ord(src[0]) >> 7 for src, *_ in found}) > 19


def test_what_copied_noise_replaces_is_counted_apart_from_what_is_dropped(tmp_path):
    (tmp_path / "halving.py").write_text(
        "def odd(e, context): return e if context.id % 2 else None"
    )
    transform = [{"call": "halving:odd"}, noise("copy_noise", 1) | {"augment": False}]
    job = aligned_job(tmp_path, aligned_records(20), transform=transform)
    counts = json.loads(run_seqfeed("inspect", job, "--json").stdout)["sources"]["a"]["in_windows"]
    assert (counts["dropped"], counts["replaced"]) == ({"by a transform": 10}, {"copy_noise": 10})
    with pytest.warns(UserWarning, match="evaluate") as heard:
        read_epoch(write_job(tmp_path, "dev", extends=job.name, evaluate=True))
    assert sorted(str(each.message).partition(", so")[0] for each in heard) == [
        "source 'a': evaluate leaves out 10 examples (by a transform)",
        "source 'a': evaluate replaces 10 examples (by copy_noise)",
    ]


def casing_job(folder, before=(), lower=1, **keys):
    """It recases a field of floats."""
    (folder / "spelling.py").write_text("def spell(e, context): return {'n': f'{e[\"n\"][0]}E1'}")
    return write_job(
        folder,
        fields={"n": {"type": "floats"}},
        sources={"a": {"files": write_jsonl(folder / "a.jsonl", [{"n": "1 2"}])}},
        transform=[*before, {"call": "casing", "args": {"fields": ["n"], "lower": lower}}],
        batch={"max_rows": 1},
        **keys,
    )


@pytest.mark.parametrize(
    ("keys", "numbers"),
    [
        ({"before": [{"call": "spelling:spell"}]}, [10]),
        ({"lower": 0}, [1, 2]),
        ({"evaluate": True}, [1, 2]),
        ({"lower": 1e-6, "on_error": "skip"}, [1, 2]),
    ],
)
def test_casing_takes_a_field_with_a_type_wherever_the_release_ran_it(tmp_path, keys, numbers):
    assert rows(read_epoch(casing_job(tmp_path, **keys)), "n") == [numbers]


def test_casing_that_could_only_fail_is_refused(tmp_path):
    with pytest.raises(JobError, match="'n' must be a field of text"):
        reference(casing_job(tmp_path))


def test_hints_are_for_words_that_are_aligned_one_to_one_and_differ(tmp_path):
    hinting = noise("terminology", 1, template="<{trg}> for {src}")
    found = outcomes(tmp_path, "a 7 b c d", "v 7 w x", "0-3 1-1 2-2 3-2 4-0", hinting, times=1)
    assert set(found) == {("<x> for a 7 b c <v> for d", "v 7 w x", "0-3 2-3 3-1 4-2 5-2 6-0 8-0")}


def test_replace_and_augment_put_the_same_random_words_on_both_sides(tmp_path):
    hinting = noise("terminology", 1, ["src", "trg"], replace=0.5, augment=0.25)
    ways = Counter()
    for (src, trg, links), times in outcomes(tmp_path, "a b", "x y", "0-1", hinting).items():
        pairs, extra = pairs_of(links), trg.split()[1:]
        if hint := re.fullmatch(r"__source__ a __target__ (.*) __done__ b", src):
            assert hint[1].split() == extra
            every = range(len(extra))
            assert pairs == [[1, 1 + n] for n in every] + [[3 + n, 1 + n] for n in every]
            ways["hint" if extra == ["y"] else "replace"] += times
        else:
            assert src.split() == ["a", *extra[1:], "b"]
            assert pairs == [[n, 1 + n] for n in range(len(extra))]
            ways["augment"] += times
    assert ways == pytest.approx({"hint": 75, "replace": 150, "augment": 75}, abs=25)


def test_the_hints_go_into_the_first_of_the_fields(tmp_path):
    hinting = noise("terminology", 1, ["trg", "src"], template="{src} = {trg}")
    found = outcomes(tmp_path, "a b", "x y", "1-0", hinting, times=1)
    assert set(found) == {("a b", "x = b y", "1-0 1-2")}


@pytest.mark.parametrize(
    "transform",
    [
        noise("typos", 0.25, ["src"], repeated_char=1),
        noise("typos", 0.5, ["src"], repeated_char=0.5),
        noise("copy_noise", 0.25),
        noise("drop_end_punctuation", 0.25),
        noise("terminology", 0.25),
    ],
)
def test_the_probability_is_the_share_that_changes(tmp_path, transform):
    same = outcomes(tmp_path, "a.", "b.", "0-0", transform, times=2000)["a.", "b.", "0-0"]
    assert same == pytest.approx(1500, abs=60)


def traceable_records(seed):
    """Each word repeats a letter of its own, which has no case and is on no keyboard."""
    rng, letters, records = random.Random(seed), map(chr, count(0xA016)), []
    for _ in range(25):
        src, trg = (
            [next(letters) * rng.randint(1, 3) for _ in range(rng.randint(1, 6))] for _ in SIDES
        )
        links = sorted({(rng.randrange(len(src)), rng.randrange(len(trg))) for _ in src})
        ends = rng.choices(["", ".", " ."], k=2)
        texts = {"src": " ".join(src) + ends[0], "trg": " ".join(trg) + ends[1]}
        records.append(texts | {"links": as_text(links)})
    return records


def letters_in(text):
    return [set(re.findall("[\ua016-\ua48c]", word)) for word in text.split()]


_FIELDS = st.sampled_from([["src"], ["trg"], ["trg", "src"]])
_STEPS = st.one_of(
    st.builds(
        lambda kind, fields: noise("typos", 0.8, fields, **{kind: 1}),
        st.sampled_from(KINDS),
        _FIELDS,
    ),
    st.sampled_from(
        [
            noise("typos", 1, random_space=1),
            noise("typos", 1, skipped_space=1),
            noise("terminology", 0.5),
            noise("terminology", 0.5, ["trg", "src"], replace=0.3, augment=0.4),
            *ALL_NOISE[:3],
        ]
    ),
)


@settings(max_examples=60)
@given(st.lists(_STEPS, min_size=1, max_size=6), st.integers(0, 3))
def test_after_any_chain_each_pair_links_the_words_that_it_linked(tmp_path_factory, chain, seed):
    records = traceable_records(seed)
    found = triples(aligned_job(tmp_path_factory.mktemp("job"), records, transform=chain))
    # Once two words are one, a later typo may part its letters from the links that they brought.
    joins = [at for at, step in enumerate(chain) if "skipped_space" in step["args"]]
    is_strict = not joins or all(step["call"] != "typos" for step in chain[joins[0] + 1 :])
    for record, (src, trg, pairs) in zip(records, found, strict=True):
        was_src, was_trg = (letters_in(record[side]) for side in SIDES)
        linked = {(*was_src[s], *was_trg[t]) for s, t in pairs_of(record["links"])}
        sources, targets = letters_in(src), letters_in(trg)
        for s, t in product(range(len(sources)), range(len(targets))):
            were_linked = linked & set(product(sources[s], targets[t]))
            assert [s, t] in pairs or not were_linked
            if [s, t] in pairs and is_strict and sources[s] and targets[t]:
                assert were_linked or sources[s] & targets[t]  # A hint is a copy.
        assert all(s < len(sources) and t < len(targets) for s, t in pairs)


def test_noise_goes_by_example_and_pass_and_never_by_window_or_by_other_functions(tmp_path):
    def two_passes(transform=ALL_NOISE, **keys):
        with reference(aligned_job(tmp_path, RECORDS, transform=transform, **keys)) as loader:
            epochs = list(loader), list(loader)
        return [[rows(epoch, name) for name in (*SIDES, "links")] for epoch in epochs]

    saved(tmp_path, "own.py", "def keep(example, context):\n    return example\n")
    first, second = usual = two_passes()
    assert sum(a != b for a, b in zip(first[0], second[0], strict=True)) > 60
    assert two_passes(batch={"max_rows": 3, "window": 6}) == usual
    assert two_passes([*ALL_NOISE, {"call": "own:keep"}]) == usual
    assert two_passes(seed=1) != usual
    assert two_passes(evaluate=True)[0][0] == [record["src"] for record in RECORDS]


@pytest.mark.long
@pytest.mark.parametrize("streaming", [False, True])
def test_workers_two_ranks_and_a_resume_give_the_same_noise(tmp_path, streaming):
    side = {"tokenizer": model_file(tmp_path), "online": True, "sampling": 0.2}
    keys = {"transform": ALL_NOISE, "concat": {}, "batch": {"max_tokens": 400, "window": 40}}
    job = aligned_job(tmp_path, RECORDS, side, source={"streaming": streaming}, **keys)
    with reference(job, 1, 2) as loader:
        next(iter(loader))
        state, wanted = loader.state_dict(), snapshots(loader, 2)
    with seqfeed.local(job, workers=2, rank=1, world_size=2, cache=tmp_path / "cold") as loader:
        loader.load_state_dict(state)
        assert snapshots(loader, 2) == wanted


def test_noise_needs_no_alignment_and_no_declared_fields(tmp_path):
    source = {"files": saved(tmp_path, "a.tsv", "src\ttrg\nab.\tcd.\n").name}
    transform = [noise("drop_end_punctuation", 1), noise("typos", 1, ["trg"], char_swap=1)]
    job = write_job(tmp_path, sources={"a": source}, transform=transform, batch={"max_rows": 1})
    assert dict(read_epoch(job)[0]) == {"src": ["ab"], "trg": ["dc"]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"transform": [noise("typos", 1.5)]}, r"args\.probability: input should be less"),
        ({"transform": [{"call": "typos", "args": {"fields": ["src"]}}]}, "probability: field req"),
        ({"transform": [noise("typos", 1, char_swop=1)]}, "did you mean 'char_swap'"),
        ({"transform": [noise("typos", 1, ["scr"])]}, "'scr', which is no field"),
        ({"transform": [noise("typos", 1, ["links"])]}, "'links' must be a field of text"),
        ({"transform": [noise("typos", 1, ["src", "src"])]}, "names a field twice"),
        ({"transform": [noise("typos", 1)], "side": {"tokenizer": "bytes"}}, "online = true"),
        ({"transform": [noise("copy_noise", 1, ["src"])]}, "so name both"),
        ({"transform": [noise("copy_noise", 1, min_word_length=6)]}, "above max_word_length"),
        ({"transform": [noise("terminology", 1, template="{src}{trg}")]}, "set apart"),
        ({"transform": [noise("terminology", 1, template="{src} {trg")]}, "set apart"),
        ({"transform": [noise("terminology", 1, replace=0.6, augment=0.6)]}, "1 at most in all"),
        ({"transform": [noise("terminology", 1)], "fields": {"links": {}}}, "word_alignment"),
        ({"transform": [noise("casing", 1)]}, "takes the probabilities lower, upper and title"),
        ({"prepare": [noise("typos", 1)]}, r"typos is a \[\[transform\]\]"),
        (
            {"transform": [noise("copy_noise", 1, ["src", "doc"])], "fields": {"doc": {}}},
            "must name both 'src', 'trg'",
        ),
    ],
)
def test_mistakes_are_refused_before_any_data_is_read(tmp_path, keys, message):
    with pytest.raises(JobError, match=message):
        reference(aligned_job(tmp_path, RECORDS, **keys))
