"""JSON, with a limit on nesting that does not depend on the depth of Python's stack."""

import json
import re
from typing import Any

import numpy as np

from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.formats.records import NESTING_MAX

_CONTAINERS = {dict, list}
_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)


class NotJson(BadRecord):
    """Its syntax is broken."""


def parse_json(text: str, advice: str = "") -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        _check_depth(text)
        raise
    except ValueError as fault:
        _check_depth(text)
        if not isinstance(fault, json.JSONDecodeError):
            raise BadRecord("its JSON holds a number with thousands of digits") from None
        where = f"{fault.msg}, at character {fault.pos + 1}"
        raise NotJson(f"it is not JSON ({where}){advice}") from None
    # Looking through a document for brackets takes as long as parsing it, and most are flat.
    if type(value) is not dict or not _CONTAINERS.isdisjoint(map(type, value.values())):
        _check_depth(text)
    return value


def _check_depth(text: str) -> None:
    if text.count("[") + text.count("{") > NESTING_MAX and _depth(text) > NESTING_MAX:
        why = f"its JSON is nested more than {NESTING_MAX} deep, which is the limit"
        raise BadRecord(why) from None


def _depth(text: str) -> int:
    brackets = np.frombuffer(_ALL_BUT_BRACKETS.sub("", text).encode(), np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int32).max(initial=0))
