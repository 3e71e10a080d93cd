"""What the names of files and columns tell: a language, a side of a pair, a split, a shard."""

import re
from typing import NamedTuple

SOURCE_WORDS = ("src", "source", "input", "inputs")
TARGET_WORDS = ("trg", "tgt", "target", "targets", "ref", "reference", "output", "translation")

# These are the codes of ISO 639-1, and other names of the languages with the most parallel text.
_LANGUAGES = """
    aa ab af ak am an ar as ay az ba be bg bi bm bn bo br bs ca ce co cs cv cy da de dv dz ee el en
    eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi hr ht hu hy id ig is it iu ja jv ka
    kg ki kk kl km kn ko ku kw ky la lb lg li ln lo lt lv mg mi mk ml mn mr ms mt my nb nd ne nl nn
    no ny oc om or os pa pl ps pt qu rm rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su
    sv sw ta te tg th ti tk tl tn to tr ts tt tw ty ug uk ur uz ve vi wa wo xh yi yo zh zu
    afr amh ara arb ben bul cat ces cmn dan deu ell eng est fas fin fra fre ger hau heb hin hrv hun
    ind isl ita jpn kor lav lit nld nob pol por ron rus slk slv spa srp swa swe swh tam tha tur ukr
    urd vie xho yor zho zul
    arabic chinese czech dutch english finnish french german greek hindi italian japanese korean
    polish portuguese romanian russian spanish swedish turkish ukrainian vietnamese
"""
_LANGUAGE = rf"(?i:{'|'.join(_LANGUAGES.split())})(?:[_-][A-Z]{{2}}|[_-][A-Z][a-z]{{3}})?"
_ROLE = rf"(?i:{'|'.join(SOURCE_WORDS + TARGET_WORDS)})"
_SIDE = re.compile(
    rf"(?<![^\W_])(?:(?P<role>{_ROLE})(?:[._-](?P<its>{_LANGUAGE}))?|(?P<language>{_LANGUAGE}))"
    r"(?![^\W_])"
)
_SPLITS = {
    "train": "train|training|trn",
    "validation": "dev|devel|development|valid|validation|val|newsdev|heldout|holdout",
    "test": "test|testing|tst|eval|evaluation|newstest|devtest|testset",
}
# A shard's name may have a number, and the hash or UUID that Hugging Face and Spark add.
_NUMBER = re.compile(r"(?<![a-z0-9])[0-9a-f]{8,}(?:-[0-9a-f]{4,})*(?![a-z0-9])|[0-9]+")


class Side(NamedTuple):
    """A name that marks its file as one side of parallel text."""

    rest: tuple[str, str]  # What stands before the mark and after it. The other side has the same.
    label: str
    role: int  # It is -1 if the name says that this is the source, 1 for the target, and else 0.


def side_of(name: str) -> Side | None:
    if not (marks := list(_SIDE.finditer(name))):
        return None
    mark = marks[-1]
    rest = name[: mark.start()], name[mark.end() :]
    return Side(rest, mark["language"] or mark["its"] or mark["role"], role_of(mark["role"] or ""))


def role_of(name: str) -> int:
    own = words(name)
    return any(w in TARGET_WORDS for w in own) - any(w in SOURCE_WORDS for w in own)


def is_language(name: str) -> bool:
    return bool(re.fullmatch(_LANGUAGE, name.strip()))


def split_of(name: str) -> str | None:
    """Return "train", "validation" or "test". The last word that tells one counts."""
    found = (s for word in words(name)[::-1] for s, w in _SPLITS.items() if re.fullmatch(w, word))
    return next(found, None)


def without_numbers(name: str) -> str:
    """Return what all the shards of one corpus have in common."""
    return _NUMBER.sub("0", name)


def in_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ ._-]+", "_", name.strip()).casefold()


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", in_snake_case(name))
