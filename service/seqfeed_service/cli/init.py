"""`seqfeed init`."""

from pathlib import Path
from typing import Annotated

import typer

from seqfeed_service.inspect.output import standard_output


def init(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILES...",
            help="Files, folders, globs or URLs. Of parallel text, name the source side first.",
            show_default=False,
        ),
    ],
    tokenizer: Annotated[
        str | None,
        typer.Option(
            "--tokenizer",
            metavar="T",
            help="A SentencePiece model, a tokenizer.json, a vocabulary, or hf:NAME.",
            show_default="bytes",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The job file to write. It must be new.")
    ] = Path("job.toml"),
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The encoding of text files.", show_default="utf-8"),
    ] = None,
    skip_bad_records: Annotated[
        bool, typer.Option("--skip-bad-records", help="Have the job leave out bad records.")
    ] = False,
) -> None:
    """Look at your files, and write a commented job file that runs on them."""
    from seqfeed_service.init.writing import write_first_job

    report = write_first_job(files, out, tokenizer, encoding, skip_bad_records)
    with standard_output() as write:
        write(report)
