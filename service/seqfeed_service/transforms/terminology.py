"""The built-in `terminology`, which teaches a model to follow hints (Dinu et al., 2019).

It takes words that are aligned one to one and differ. Each of those may be edited in one of three
ways, as "cake" is here, where "xyz" stands for some random words.

    a hint     I like __source__ cake __target__ Kuchen __done__    Ich mag Kuchen
    replace    I like __source__ cake __target__ xyz __done__       Ich mag xyz
    augment    I like cake xyz                                      Ich mag Kuchen xyz
"""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from string import Formatter
from typing import TYPE_CHECKING, NamedTuple

from seqfeed.errors import JobError
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.schema import Fraction, Job, Text
from seqfeed_service.job.source_config import configs_running
from seqfeed_service.transforms.copy_noise import random_words
from seqfeed_service.transforms.words import (
    NoiseArgs,
    Places,
    as_pairs,
    check_noise,
    pairs_in,
    relinked,
    with_words,
)

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context

_TEMPLATE = "__source__ {src} __target__ {trg} __done__"
_RANDOM_WORDS = {"shortest": 2, "longest": 10, "words_max": 3}


class _Edit(NamedTuple):
    """The words that take one word's place. The other two are positions among those."""

    words: list[str]
    heirs: range  # These get the old word's pairs.
    copies: range  # These are linked, one by one, with the copies on the other side.


def terminology(
    example: Example,
    context: "Context",
    fields: Sequence[str],
    probability: float,
    template: str = _TEMPLATE,
    replace: float = 0.0,
    augment: float = 0.0,
) -> Example:
    """Edit each suitable word with this probability. `fields` are the source and the target."""
    alignment, side = next(iter(context.alignments(fields[0]).items()))
    count = len(example.get(alignment, ()))
    if not len(drawn := (context.rng.random(count) < probability).nonzero()[0]):
        return example
    links = list(zip(*pairs_in(example, alignment), strict=True))[:: -1 if side else 1]
    sources, targets = words = [example[field].split() for field in fields]
    edits = {
        (s, t): _edits(context, sources[s], targets[t], template, replace, augment)
        for s, t in ((links[0][number], links[1][number]) for number in drawn)
        if links[0].count(s) == links[1].count(t) == 1 and sources[s] != targets[t]
    }
    if not edits:
        return example
    texts, places, copies = {}, {}, []
    for number, field in enumerate(fields):
        own = {pair[number]: both[number] for pair, both in edits.items()}
        texts[field] = with_words(example[field], {n: " ".join(e.words) for n, e in own.items()})
        places[field], own_copies = _placed(len(words[number]), own)
        copies.append(own_copies)
    example = relinked(example | texts, context, places)
    added = zip(*copies[:: -1 if side else 1], strict=True)
    return example | {alignment: as_pairs([*map(tuple, pairs_in(example, alignment)), *added])}


def _edits(
    context: "Context", source: str, target: str, template: str, replace: float, augment: float
) -> tuple[_Edit, _Edit]:
    draw = context.rng.random()
    words = random_words(context, **_RANDOM_WORDS) if draw < augment + replace else [target]
    if draw < augment:
        after = range(1, 1 + len(words))
        return _Edit([source, *words], range(1), after), _Edit([target, *words], range(1), after)
    at_source, at_hint = _slots(template)
    at_source += (len(words) - 1) * (at_hint < at_source)
    hinted = template.format(src=source, trg=" ".join(words)).split()
    every = range(len(words))
    return (
        _Edit(hinted, range(at_source, at_source + 1), range(at_hint, at_hint + len(words))),
        _Edit(words, every, every),
    )


def _placed(count: int, edits: Mapping[int, _Edit]) -> tuple[Places, list[int]]:
    """Return where one side's words go, and where the copies stand, in the order of the edits."""
    sizes = [1] * count
    for number, edit in edits.items():
        sizes[number] = len(edit.words)
    starts = list(accumulate(sizes, initial=0))
    places: list[Sequence[int]] = list(zip(starts))
    for number, edit in edits.items():
        places[number] = [starts[number] + at for at in edit.heirs]
    return places, [starts[number] + at for number, edit in edits.items() for at in edit.copies]


@cache
def _slots(template: str) -> list[int]:
    """Return which of the template's words hold the source word, and the hint."""
    names = list(map(_names_in, template.split()))
    return [names.index(["src"]), names.index(["trg"])]


def _names_in(template: str) -> list[str]:
    parts = Formatter().parse(template)
    return [name + (spec or how or "") for _, name, spec, how in parts if name is not None]


class _Args(NoiseArgs):
    template: Text = _TEMPLATE
    replace: Fraction = 0
    augment: Fraction = 0


def _check(job: Job, number: int) -> None:
    check_noise(job, number, _Args, both_sides=True)
    where = f"transform[{number}].args"
    args = _Args.model_validate(job.transform[number].args)
    if args.replace + args.augment > 1 + 1e-9:
        raise JobError(f"{where}: replace and augment are shares of the edits, 1 at most in all")
    try:
        slots = sorted(filter(None, map(_names_in, args.template.split())))
    except ValueError:
        slots = []
    if slots != [["src"], ["trg"]]:
        raise JobError(f"{where}.template needs {{src}} and {{trg}}, once each and set apart")
    for config in configs_running(job, number):
        is_in_words = config.alignments and config.fields[config.alignments[0]].unit == "words"
        if not is_in_words or sorted(args.fields) != sorted(config.linked):
            raise JobError(
                f"{where}.fields must be a source and a target that are linked by a field of "
                'type = "word_alignment" and unit = "words"'
            )


TRANSFORM = BuiltInTransform(terminology, "example", augments=True, check=_check)
