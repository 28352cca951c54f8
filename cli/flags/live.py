"""The flags that `serve` and `worker` share."""

from argparse import SUPPRESS, ArgumentParser

from tidemem.cli.flags import lm, memory
from tidemem.cli.flags.values import whole_from
from tidemem.schemas.settings import DEFAULT_PORT


def node(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--host", default="127.0.0.1", help="for HTTP; any but loopback needs a token")
    add(
        "--port",
        metavar="N",
        type=whole_from(0, 65535),
        help=f"for HTTP; 0 takes a free one (default: {DEFAULT_PORT}, if it is free)",
    )
    add("--encoder", metavar="MODEL", help="for a new memory: a sentence-transformers model")
    add("--rules", metavar="NAME|FILE", help="pruning rules, in place of the stored ones")
    add("--method", metavar="NAME", help="such as memrec or steam, in place of the stored one")
    memory.settings_file(add)
    lm.methods(command)
    # A process that another one started must not outlive it, even a `kill -9` of it.
    add("--stop-with-stdin", action="store_true", help=SUPPRESS)
