"""List, retry or dismiss refused records."""

import asyncio
from argparse import Namespace
from functools import partial
from typing import Any

import msgspec
from rich.text import Text

from tidemem.cli.display.terminal import counted, plain, show_result, warn
from tidemem.cli.flags import Flags
from tidemem.schemas.errors import InputError
from tidemem.schemas.text import shorten

_PAYLOAD_CHARACTERS = 120


def add_flags(add: Flags) -> None:
    add("ACTION", "what to do", nargs="?", choices=("list", "retry", "dismiss"), default="list")
    add("--all", "list those retried or dismissed too")
    add("--url URL", "of `tidemem serve`, in place of --kafka")
    add.kafka("the broker")
    add.json()


def run(arguments: Namespace) -> None:
    if (arguments.kafka is None) == (arguments.url is None):
        raise InputError("say whose letters with either --kafka HOST:PORT, or --url for `serve`")
    if arguments.all and (arguments.url or arguments.action != "list"):
        raise InputError("--all is for `dead-letters list` on Kafka, which alone keeps the rest")
    found = _on_kafka(arguments) if arguments.url is None else _on_server(arguments)
    if arguments.action == "list":
        lines: list[Text] = []
        for letter in found:
            place = f", partition {letter.partition}, offset {letter.offset}" * (letter.offset >= 0)
            payload = shorten(letter.payload.decode(errors="backslashreplace"), _PAYLOAD_CHARACTERS)
            lines.append(plain(f"{letter.topic}{place}: ") + plain(letter.error, "red"))
            lines.append(plain(f"  {payload}", "dim"))
        total = f"{counted(len(found), 'dead letter')}{'' if arguments.all else ' to retry'}."
        show_result(arguments, {"dead_letters": found}, *lines, total)
    elif arguments.action == "retry":
        if found.incomplete:
            skipped, shown_by = (
                counted(found.incomplete, "letter"),
                "" if arguments.url else " --all",
            )
            warn(
                f"Passed over {skipped} without a whole input record; `list{shown_by}` shows them."
            )
        show_result(arguments, found, f"Sent {counted(found.sent, 'record')} again.")
    else:
        later = "" if arguments.url else " Each is deleted once it is seven days old."
        show_result(
            arguments, found, f"Dismissed {counted(found.dismissed, 'dead letter')}.{later}"
        )


def _on_kafka(arguments: Namespace) -> Any:
    from tidemem.cli.resources.cluster import with_cluster
    from tidemem.streams.kafka.dead_letters import dismiss_letters, list_letters, retry_letters

    if arguments.action == "list":
        return with_cluster(arguments, partial(list_letters, retried_too=arguments.all))
    return with_cluster(
        arguments, retry_letters if arguments.action == "retry" else dismiss_letters
    )


def _on_server(arguments: Namespace) -> Any:
    from tidemem.schemas.wire import DeadLetter
    from tidemem.streams.dead_letters import Dismissed, Retried
    from tidemem.streams.http.client import open_client
    from tidemem.streams.http.node import Changes, UnavailableError
    from tidemem.streams.kafka.connection import load_config

    async def ask() -> Any:
        async with open_client(arguments.url, load_config(arguments.config).http_token) as client:
            if arguments.action == "retry":
                return await client.call("POST", "/dead-letters/retry", None, Retried)
            if arguments.action == "dismiss":
                return await client.call("DELETE", "/dead-letters", None, Dismissed)
            page = await client.call("GET", "/dead-letters", None, Changes)
            letters = page.records
            while page.next < page.end:
                path = f"/dead-letters?after={page.next}&end={page.end}"
                letters += (page := await client.call("GET", path, None, Changes)).records
            return msgspec.convert(letters, list[DeadLetter])

    try:
        return asyncio.run(ask())
    except UnavailableError as error:
        raise InputError(f"{error}. Check --url.") from None
