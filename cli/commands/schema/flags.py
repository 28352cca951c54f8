"""The flags of `tidemem schema`."""

from argparse import ArgumentParser

from tidemem.schemas.json_schemas import RECORDS

SUMMARY = "print the JSON Schema of a public topic's records, or the routes' OpenAPI"


def add_flags(command: ArgumentParser) -> None:
    command.add_argument("topic", choices=(*RECORDS, "openapi"))
