"""JSON, with a limit on nesting that does not depend on the depth of Python's stack."""

import json
import re
from typing import Any

import numpy as np

from seqfeed_service.formats.common.rowwise import BadRecord
from seqfeed_service.formats.records import NESTING_MAX

_ALL_BUT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)


class NotJson(BadRecord):
    """Its syntax is broken."""


def parse_json(text: str, advice: str = "") -> Any:
    if text.count("[") + text.count("{") > NESTING_MAX and _depth(text) > NESTING_MAX:
        raise BadRecord(f"its JSON is nested more than {NESTING_MAX} deep, which is the limit")
    try:
        return json.loads(text)
    except json.JSONDecodeError as fault:
        where = f"{fault.msg}, at character {fault.pos + 1}"
        raise NotJson(f"it is not JSON ({where}){advice}") from None
    except ValueError:
        raise BadRecord("its JSON holds a number with thousands of digits") from None


def _depth(text: str) -> int:
    brackets = np.frombuffer(_ALL_BUT_BRACKETS.sub("", text).encode(), np.uint8)
    opens = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int32).max(initial=0))
