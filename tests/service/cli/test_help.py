"""Help and usage errors, which typer draws with other libraries than those that parse."""

import pytest

from support.processes import run_seqfeed


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [(["--help"], 0, "keygen"), (["serve", "--help"], 0, "ADDRESS"), (["serve"], 2, "Missing")],
)
def test_help_and_usage_errors_are_shown(arguments, status, told):
    ran = run_seqfeed(*arguments)
    assert ran.returncode == status, ran.stderr
    assert told in ran.stdout + ran.stderr
