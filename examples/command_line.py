"""The options that the examples which resume have in common, and the loader that those ask for."""

import argparse
import sys
from collections.abc import Callable

from toy_data import toy_job

import seqfeed


def make_parser(description: str, fields: str, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("job", nargs="?", help=f"a job file with {fields}, or a service's tcp:// or ipc:// address")
    add("--set", action="append", metavar="KEY=VALUE", help="override one key of the job file")
    add("--stream", help="which job to read, if the service has several")
    add("--key-file", help="the service's key, if it has one")
    add("--steps", type=int, default=steps, help="the step to stop after")
    add(
        "--allow-changes",
        action="store_const",
        const="now",
        default=False,
        help="resume although the job has changed; a new mix acts at the next step",
    )
    return parser


def open_loader(args: argparse.Namespace, toy: str) -> seqfeed.Loader:
    """Without a job, it reads the example's own, which is called `toy`."""
    if args.job and args.job.startswith(("tcp://", "ipc://")):
        if args.set:
            sys.exit("A service has its own job, so give --set to seqfeed serve.")
        return seqfeed.connect(args.job, args.stream, key_file=args.key_file)
    if args.stream:
        sys.exit("--stream needs a service's address in place of the job file.")
    return seqfeed.local(args.job or toy_job(toy), overrides=args.set, key_file=args.key_file)


def run(main: Callable[[], None]) -> None:
    """A mistake in the job or the data needs its message, and no traceback."""
    try:
        main()
    except seqfeed.Error as error:
        lines = [f"seqfeed: {error}"]
        if "allow_changes" in str(error):
            lines.append("For this script, that is --allow-changes.")
        if isinstance(error, seqfeed.StateError):
            lines.append("To start a new run instead, name another place for its checkpoints.")
        sys.exit("\n".join(lines))
