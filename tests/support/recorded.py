"""The recorded behaviour of the systems that seqfeed takes over from."""

import json

from support.jobs import SHARED


def recorded(name):
    return json.loads((SHARED / f"reference/{name}.json").read_text())


def compare(cases, name_of, left_out, check):
    """Check every case but those that `left_out` names, each with its reason."""
    names = [name_of(case) for case in cases]
    assert set(left_out) <= set(names), "a case that is left out does not exist"
    assert set(names) - set(left_out), "no case is left"
    for name, case in zip(names, cases, strict=True):
        if name not in left_out:
            try:
                check(case)
            except Exception as fault:
                fault.add_note(f"in the recorded case {name!r}")
                raise
