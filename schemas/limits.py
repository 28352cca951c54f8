"""How much input may hold."""

from msgspec import Struct

MIB = 1 << 20

NESTING = 1024  # orjson's own limit
ID_CHARACTERS = 256  # in files and on topics
TEXT_CHARACTERS = 1_000_000
KIND_CHARACTERS = 64
LIST_ITEMS = 1000  # the most that a request may ask for, or skip

ATTRIBUTES = 200  # of one item
ATTRIBUTE_BYTES = 32 * 1024  # of all of them, as JSON
ATTRIBUTE_CHARACTERS = 256  # of a name or a text
ATTRIBUTE_DEPTH = 3

BODY_BYTES = MIB  # of a request over HTTP
BODY_RECORDS = 1000

ROW_CHARACTERS = 8 * MIB
ROW_VALUES = 200_000  # more than a record on a topic can hold
COLUMNS = 16_384

FREELY_UNPACKED_BYTES = 64 * MIB
UNPACKED_RATIO = 200
ARCHIVE_DEPTH = 4
ARCHIVE_MEMBERS = 10_000
WORKBOOK_TEXT_BYTES = 256 * MIB


class Limits(Struct, frozen=True):
    """Limits on a public record, within which all that it leads to fits in a Kafka message."""

    record_bytes: int = 256 * 1024
    id_characters: int = ID_CHARACTERS
    k: int = LIST_ITEMS
