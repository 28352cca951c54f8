"""Runs `tidemem schema`."""

import sys
from argparse import Namespace

import msgspec

from tidemem.schemas.json_schemas import json_schema


def run(arguments: Namespace) -> None:
    encoded = msgspec.json.encode(json_schema(arguments.topic))
    sys.stdout.buffer.write(msgspec.json.format(encoded) + b"\n")
