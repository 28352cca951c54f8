"""Decides which column holds which field: by a flag, a publisher's layout, or its name."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct

from tidemem.replay.readers.attributes import attribute_columns, is_attribute_name
from tidemem.replay.readers.batches import Pick
from tidemem.replay.readers.header import is_time
from tidemem.replay.readers.reading import ITEM_FIELDS, LOG_FIELDS, POSITION
from tidemem.replay.readers.sources import NoTableError, TableSource
from tidemem.schemas.errors import InputError
from tidemem.schemas.fields import Field
from tidemem.schemas.limits import COLUMNS
from tidemem.schemas.names import NO_ID, fold
from tidemem.schemas.parsing import Fields
from tidemem.schemas.spellings import are_rivals, input_fields, other_names, own_names
from tidemem.schemas.wire import ITEM_VALUES, Interaction, Item

OWN = "tidemem"  # the name of the layout whose columns are named as the fields are

_RATING = re.compile(r"(10|[0-9])([.,][0-9]+)?")
_LIST_OF_IDS = re.compile(r"\S*\d\S*( \S*\d\S*)+")
# In a log, fewer names describe the item. A plain `title` there is often a review's.
_ITEM_NAMES_IN_LOG = {
    "title": "itemname productname itemtitle producttitle movietitle booktitle",
    "brand": "brand itembrand",
    "categories": "categories category itemcategory productcategory genres",
    "description": "itemdescription productdescription",
    "price": "price unitprice itemprice productprice",
}


class Role(NamedTuple):
    """What a table is for: the log, or its items."""

    name: str
    fields: tuple[str, ...]
    required: tuple[str, ...]
    time_field: str
    flag: str


LOG = Role("log", LOG_FIELDS, ("user_id", "item_id", "timestamp"), "timestamp", "--columns")
ITEMS = Role("items", ITEM_FIELDS, ("item_id",), "updated_at", "--item-columns")


class Layout(Struct, frozen=True, forbid_unknown_fields=True):
    """How one publisher lays out a file. `layouts.toml` describes the fields."""

    name: str = OWN
    marks: tuple[str, ...] = ()
    cells: tuple[str, ...] = ()
    separators: tuple[str, ...] = ()
    fields: dict[str, str | Pick] = {}
    unchosen: str = "impression"
    genres: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    is_side: bool = False
    is_text: bool = False
    is_scraped: bool = False


LAYOUTS = msgspec.toml.decode(
    files(__package__).joinpath("layouts.toml").read_bytes(), type=dict[str, list[Layout]]
)


class MissingColumnsError(NoTableError):
    def __init__(self, message: str, found: set[str]) -> None:
        super().__init__(message)
        self.found = found  # the fields that the table does have


class Columns:
    """The columns behind each field of one table, as its first rows show them."""

    def __init__(self, role: Role, source: TableSource, sample: Sequence[Fields]) -> None:
        self._role, self._source, self._sample = role, source, sample
        self.names = list(dict.fromkeys(name for row in sample for name in row))
        if (count := len(self.names)) > COLUMNS:
            raise NoTableError(f"{source.name} has {count:,} columns; the limit is {COLUMNS:,}")
        self._is_numbered = self.names == [str(at) for at in range(1, count + 1)]
        self.layout, self.is_as_flagged = Layout(), False
        # By field. A pick may name a column that JSON's first rows lack, since it may come later.
        self.picks: dict[str, Pick] = {}
        self._known: set[str] | None = None  # if set, any other column may be an attribute

    def matched(self, named: Mapping[str, str], key: str = "") -> Self:
        """Pick each field's columns. `named` has the flags; `key` is the log's column of items."""
        role, names, is_numbered = self._role, self.names, self._is_numbered
        layout = None if is_numbered and {*role.required} <= {*named} else self._layout(role)
        if self._source.is_member and (layout or not is_numbered):  # a flag may be for other files
            named = {f: c for f, c in named.items() if c in names or not POSITION.fullmatch(c)}
            named = {} if layout and None in map(self._flagged, named.values()) else named
        self.layout, self.is_as_flagged = layout or Layout(), bool(named)
        flagged = {field: self._flagged(column) for field, column in named.items()}
        self.picks = {field: _as_pick(parts or []) for field, parts in flagged.items()}
        if key and not is_numbered and "itemid" not in map(fold, names) and own_names(key, names):
            self.picks.setdefault("item_id", [own_names(key, names)[0]])
        self.picks |= {f: self._by_own_name(f) for f in role.fields if f not in self.picks}
        rivals = self._add_other_names([field for field in role.fields if field not in flagged])
        unknown = [named[field] for field, parts in flagged.items() if parts is None]
        if unknown or not all(map(self.read_from, role.required)):
            raise self._missing(unknown)
        if rivals:
            raise self._ambiguous(rivals)
        return self

    def take_others_as_attributes(self) -> None:
        listed = [name for name in self.layout.attributes if name in self.names]
        others = [name for name in self.unused if name not in self.layout.ignored]
        suitable = attribute_columns(others, self._sample)
        self.picks["attributes"] = [[*self.read_from("attributes"), *listed, *suitable]]
        self._known = {*self.names, *self.layout.ignored, *self.used}

    @property
    def used(self) -> set[str]:
        return {name for pick in self.picks.values() for name in _flat(pick)}

    @property
    def unused(self) -> list[str]:
        used = self.used
        return [name for name in self.names if name not in used]

    @property
    def found(self) -> list[str]:
        """The fields that the first rows have a column for."""
        return [field for field in self.picks if self.read_from(field)]

    def read_from(self, field: str) -> list[str]:
        """Return the columns in the first rows that hold the field."""
        return [name for name in _flat(self.picks.get(field, [])) if name in self.names]

    def described(self, field: str) -> str:
        """Return the field's columns as `validate` shows them."""
        parts = ([n for n in _flat([part]) if n in self.names] for part in self.picks[field])
        return " or ".join(" + ".join(names) for names in parts if names)

    def attributes_in(self, row: Fields) -> list[str]:
        """Return the row's columns of attributes. JSON may have some that its first rows lack."""
        later = (name for name in row if self._known and name not in self._known)
        return [*_flat(self.picks.get("attributes", [])), *filter(is_attribute_name, later)]

    def _layout(self, role: Role) -> Layout | None:
        def fits(layout: Layout) -> bool:
            if not layout.cells:
                return set(map(fold, layout.marks)) <= set(map(fold, self.names))
            if not self._is_numbered or len(layout.cells) != len(self.names):
                return False
            rows = (map(str, row.values()) for row in self._sample)
            alike = sum(all(map(re.fullmatch, layout.cells, cells)) for cells in rows)
            is_split_so = not layout.separators or self._source.separator in layout.separators
            return is_split_so and alike >= 0.8 * len(self._sample)

        return next(filter(fits, LAYOUTS[role.name]), None)

    def _flagged(self, column: str) -> list[str] | None:
        """Return the columns that a flag names; None if there is no such column."""
        if not column or column in self.names:
            return [column] if column else []
        if POSITION.fullmatch(column):
            return self.names[int(column) - 1 : int(column)] or None
        if len(alike := own_names(column, self.names)) == 1:
            return alike
        parts = [self._flagged(part.strip()) for part in column.split("+") if "+" in column]
        return [name for part in parts for name in part or ()] if parts and all(parts) else None

    def _by_own_name(self, field: str) -> Pick:
        """Return the layout's pick for the field, or else its own name, as the file spells them."""

        def spelled(name: str) -> str:
            if len(found := own_names(name, self.names)) > 1:
                raise self._ambiguous({field: found})
            return found[0] if found else name

        # Any other own name, such as `label`, counts only if its values fit.
        is_of_log = field in (*Interaction.__struct_fields__, "quantity")
        is_sure = field != "deleted" and (self._role is ITEMS or self._source.is_query or is_of_log)
        given = self.layout.fields.get(field, field if is_sure else [])
        parts: Pick = [given] if isinstance(given, str) else given
        return [spelled(part) if isinstance(part, str) else [*map(spelled, part)] for part in parts]

    def _add_other_names(self, fields: list[str]) -> dict[str, list[str]]:
        """Look for the fields under their other names. Return those that have rival columns."""
        specs, rivals = input_fields(Item if self._role is ITEMS else Interaction), {}
        for field in fields:
            needs_title = self._role is LOG and field in ITEM_VALUES and field != "title"
            if self.read_from(field) or (needs_title and not self.read_from("title")):
                continue
            spec = specs.get(field) or Field(loose=_ITEM_NAMES_IN_LOG.get(field, ""))
            # Any table in a folder has an `id`.
            free = [n for n in self.unused if not (self._source.is_member and fold(n) == "id")]
            found = other_names(field, spec, free, self._sample)[: None if spec.is_required else 1]
            late = ["event_type"] if field == "kind" else []
            self.picks[field] = _as_pick(found) or [*self.picks[field], *late]
            if are_rivals(field, found, self._sample):
                rivals[field] = found
        if "user_id" in fields and "user_id" not in (*self.layout.fields, *rivals):
            # In GA4, `user_id` is mostly empty, and another column names every row's user.
            users = other_names("user_id", specs["user_id"], self.unused, self._sample)
            users += self.read_from("user_id")
            filled = [sum(str(row.get(n)) not in NO_ID for row in self._sample) for n in users]
            if users and filled[-1] < 0.8 * filled[0]:
                rivals["user_id"] = users
        return rivals

    def _ambiguous(self, rivals: dict[str, list[str]]) -> InputError:
        quoted = {field: " or ".join(map(repr, names)) for field, names in rivals.items()}
        choices = "; ".join(f"{f} could be the column {names}" for f, names in quoted.items())
        # The finer of two times is the likelier: `event_timestamp` beside `event_date`.
        best = (min(names, key=lambda n: "timestamp" not in fold(n)) for names in rivals.values())
        flag = f"{self._role.flag} {shlex.quote(','.join(map('{}={}'.format, rivals, best)))}"
        return InputError(f"{self._source.name}: {choices}. Say which, as in {flag}")

    def _missing(self, unknown: list[str]) -> InputError:
        role, name, first = self._role, self._source.name, self._sample[0]
        may_be_log = role is LOG and not (self.is_as_flagged or self._layout(ITEMS))
        if may_be_log and self._is_numbered and (cure := _advice_without_header(self._sample)):
            return InputError(f"{name} has no header, so its columns must be named. {cure}")
        has = f"{name} has the columns {', '.join(column[:40] for column in self.names[:20])}"
        nested = [n for n, v in first.items() if v and type(v) is list and type(v[0]) is dict]
        if unknown:
            message = f"{has}, but {role.flag} names {unknown[0]!r}."
        elif nested and role is LOG:
            query = f'SELECT *, unnest("{nested[0]}", recursive := true) FROM log'
            message = f"{has}, with rows inside {nested[0]!r}. Give --query {shlex.quote(query)}"
        else:
            missing = [field for field in role.required if not self.read_from(field)]
            flag = f"{role.flag} {','.join(f'{field}=COLUMN' for field in missing)}"
            message = f"{has}, and no {missing[0]}: give {flag}, with a name or a position from 1."
            if len(self.names) == 1 and self._source.form.startswith("text"):
                message += " If its columns were not told apart, give --separator."
        return MissingColumnsError(message, set(self.found))


def _flat(pick: Pick) -> list[str]:
    return [name for part in pick for name in ([part] if isinstance(part, str) else part)]


def _as_pick(joined: list[str]) -> Pick:
    return [joined] if len(joined) > 1 else [*joined]


def _advice_without_header(sample: Sequence[Fields]) -> str | None:
    """Return the likeliest flag, for the user to check; None if the rows have no times."""
    columns = {name: [str(row.get(name)) for row in sample] for name in sample[0]}

    def mostly(fits: Callable[[str], object]) -> list[str]:
        counts = {name: sum(map(bool, map(fits, cells))) for name, cells in columns.items()}
        return [name for name, count in counts.items() if count >= 0.8 * len(sample)]

    if len(columns) < 3 or not (times := mostly(is_time)):
        return None
    first = "Its first row is: " + ", ".join(cells[0][:40] for cells in [*columns.values()][:8])
    if lists := [name for name in mostly(_LIST_OF_IDS.fullmatch) if name not in times]:
        return f"{first}. Column {lists[-1]} holds lists; --query makes them rows (docs/data.md)."
    ratings = mostly(_RATING.fullmatch)
    others = [name for name in columns if name != times[-1]]
    counting = ([str(at + start) for at in range(len(sample))] for start in (0, 1))
    is_index = len(sample) > 2 and columns[others[0]] in counting
    if is_index and len(others) > 2 and others[2] not in ratings:
        others = others[1:]
    fields = dict.fromkeys(columns, "-") | {times[-1]: "timestamp"}
    fields |= zip(others, ("user_id", "item_id"), strict=False)
    fields |= dict.fromkeys([name for name in ratings if name in others[2:]][:1], "rating")
    flag = ",".join(fields.values()).rstrip(",-")
    gap = "=" if flag.startswith("-") else " "  # or it would be taken for another flag
    return f"{first}. If the user comes before the item, give --columns{gap}{flag}"
