"""The built-in `casing` transform."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from seqfeed.errors import JobError
from seqfeed_service.columns.types import Example
from seqfeed_service.job.built_ins import BuiltInTransform
from seqfeed_service.job.schema import Job
from seqfeed_service.job.source_config import configs_running
from seqfeed_service.transforms.words import check_texts
from seqfeed_service.util.arrays import Mask

if TYPE_CHECKING:  # A job's check imports this module, and should not load Arrow.
    from seqfeed_service.transforms.functions import Context, Draws


def casing(
    example: Example,
    context: "Context",
    fields: Sequence[str],
    lower: float = 0.0,
    upper: float = 0.0,
    title: float = 0.0,
) -> Example:
    """Recase all of `fields` in the same way, which is drawn at random.

    `lower`, `upper` and `title` are probabilities. With what is left, the example stays as it is.
    """
    draw = context.rng.random()
    for recase, probability in ((str.lower, lower), (str.upper, upper), (_title, title)):
        if draw < probability:
            return example | {name: recase(example[name]) for name in fields}
        draw -= probability
    return example


def _title(text: str) -> str:
    # str.title would also start a word after an apostrophe: "Don'T".
    return " ".join(map(str.capitalize, text.split(" ")))


def _check(job: Job, number: int) -> None:
    if not (configs := configs_running(job, number)):
        return  # An evaluation inherits it, and may well have removed its fields.
    where, args = f"transform[{number}].args", job.transform[number].args
    if unknown := sorted(args.keys() - {"fields", "lower", "upper", "title"}):
        raise JobError(
            f"{where}.{unknown[0]}: casing takes the probabilities lower, upper and title"
        )
    odds = [args.get(key, 0) for key in ("lower", "upper", "title")]
    are_numbers = all(isinstance(each, int | float) and each >= 0 for each in odds)
    if not are_numbers or sum(odds) > 1 + 1e-9:
        raise JobError(f"{where}: lower, upper and title are probabilities, 1 at most in all")
    if not isinstance(args.get("fields"), list):
        raise JobError(f"{where}.fields must list the fields to recase")
    # Released jobs may name a field with a type, so that is refused only where it has to fail.
    may_be_text = all(config.has_own_function_before(number) for config in configs)
    may_run = may_be_text or not sum(odds) or job.on_error == "skip"
    check_texts(job, number, args["fields"], types=may_run)


def _chooses(draws: "Draws", args: dict[str, Any]) -> Mask:
    # The margin is for rounding. The function itself decides.
    odds = sum(args.get(key, 0) for key in ("lower", "upper", "title"))
    chosen: Mask = draws.first_of_rng() < odds + 1e-9
    return chosen


TRANSFORM = BuiltInTransform(
    casing, "example", augments=True, check=_check, may_prepare=True, chooses=_chooses
)
