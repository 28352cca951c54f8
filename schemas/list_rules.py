"""What a request or a scenario asks of a list: filters, boosts, pins and caps."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from tidemem.schemas.errors import RecordError
from tidemem.schemas.fields import Field, Id
from tidemem.schemas.parsing import as_list, parse_id, parse_number, parse_text, wrong

MOST_RULES = 32  # of each sort, since each may read the whole catalogue
_LEAST_BOOST, _MOST_BOOST = 1e-9, 1e9

_Value = Annotated[str, Meta(pattern=r"\S")] | bool | float
_Values = _Value | Annotated[list[_Value], Meta(min_length=1)]


class Bounds(Struct, forbid_unknown_fields=True, rename={"not_": "not"}):
    """At least one of these tests. An item with no value passes not, and fails min and max."""

    not_: _Values | UnsetType = UNSET
    min: float | UnsetType = UNSET
    max: float | UnsetType = UNSET


_Where = Annotated[
    dict[str, _Values | Bounds],
    Meta(description="By brand, category, price or attribute. A list means any of its values."),
]
_Price = Annotated[float | None, Field(sent_as=Annotated[float, Meta(ge=0)])]
_Factor = Annotated[float, Meta(ge=_LEAST_BOOST, le=_MOST_BOOST)]


class Condition(Struct, frozen=True, omit_defaults=True):
    """One entry of `where`. Values are written as `value_text` writes them."""

    name: str
    any_of: tuple[str, ...] = ()
    none_of: tuple[str, ...] = ()
    min: float | None = None
    max: float | None = None


class Filter(Struct, frozen=True, omit_defaults=True):
    """Conditions that every listed item meets. A bound on price leaves out items with none."""

    categories: Annotated[
        tuple[str, ...], Field(sent_as=str | list[str], means="One of these.")
    ] = ()
    exclude_categories: Annotated[tuple[str, ...], Field(sent_as=str | list[str])] = ()
    exclude: Annotated[tuple[str, ...], Field(sent_as=list[Id])] = ()
    min_price: _Price = None
    max_price: _Price = None
    where: Annotated[tuple[Condition, ...], Field(sent_as=_Where)] = ()

    def conditions(self) -> Iterator[Condition]:
        """Yield the filter as conditions on items' values. `exclude` is not among them."""
        if self.categories or self.exclude_categories:
            yield Condition("category", self.categories, self.exclude_categories)
        if self.min_price is not None or self.max_price is not None:
            yield Condition("price", min=self.min_price, max=self.max_price)
        yield from self.where


class Boost(Struct, frozen=True):
    """Multiplies the odds of the items that meet where."""

    where: Annotated[tuple[Condition, ...], Field(sent_as=_Where, is_required=True)]
    by: Annotated[float, Field(sent_as=_Factor, is_required=True)]


class Pin(Struct, frozen=True):
    """Puts an item at a position over all pages, unless stock, a filter or the user bars it."""

    item_id: Annotated[str, Field(sent_as=Id, is_required=True)]
    position: Annotated[int, Field(sent_as=Annotated[int, Meta(ge=1)], is_required=True)]


def value_text(value: str | bool | float) -> str:
    """Write a value as text, so that 2020, 2020.0 and "2020" are one value."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def parse_filter(value: object) -> Filter | None:
    if value is None or value == {}:
        return None
    fields = parse_object(value, "filter", Filter.__struct_fields__)

    def names(key: str) -> tuple[str, ...]:
        listed = (parse_text(name, f"filter.{key}") for name in as_list(fields.get(key)))
        return tuple(filter(None, listed))

    return Filter(
        names("categories"),
        names("exclude_categories"),
        parse_ids(fields.get("exclude"), "filter.exclude"),
        parse_bounded(fields.get("min_price"), "filter.min_price", 0),
        parse_bounded(fields.get("max_price"), "filter.max_price", 0),
        _where(fields.get("where"), "filter.where"),
    )


def parse_boosts(value: object) -> tuple[Boost, ...]:
    boosts = []
    for entry in _entries(value, "boost", Boost.__struct_fields__):
        where = _where(entry.get("where"), "boost.where")
        by = parse_bounded(entry.get("by"), "boost.by", _LEAST_BOOST, _MOST_BOOST)
        if not where or by is None:
            raise wrong("a boost", entry, 'such as {"where": {"on_sale": true}, "by": 2}')
        boosts.append(Boost(where, by))
    return tuple(boosts)


def parse_pins(value: object) -> tuple[Pin, ...]:
    return tuple(
        Pin(
            parse_id(entry.get("item_id"), "pin.item_id"),
            parse_whole(entry.get("position"), "pin.position", 1),
        )
        for entry in _entries(value, "pin", Pin.__struct_fields__)
    )


def parse_caps(value: object) -> dict[str, int]:
    caps = _named(value, "max_per", '{"brand": 2}')
    return {name: parse_whole(most, f"max_per.{name[:80]}", 1) for name, most in caps}


def parse_ids(value: object, field: str) -> tuple[str, ...]:
    if value is not None and not isinstance(value, list):
        raise wrong(field, value, "a list of item ids")
    return tuple(parse_id(id_, f"an id in {field}") for id_ in value or ())


def parse_whole(value: object, field: str, least: int) -> int:
    if type(value) is not int or not least <= value < 2**31:
        raise wrong(field, value, f"a whole number from {least}")
    return value


def parse_bounded(
    value: object, field: str, least: float = -math.inf, most: float = math.inf
) -> float | None:
    found = parse_number(value)
    if value is not None and (found is None or not least <= found <= most or math.isinf(found)):
        bounds = (
            f" {word} {n:g}" for word, n in (("from", least), ("to", most)) if math.isfinite(n)
        )
        raise wrong(field, value, "a number" + "".join(bounds))
    return found


def parse_object(value: object, field: str, keys: tuple[str, ...]) -> Mapping[str, object]:
    """Return an object that has only these keys. Ignoring another could show a hidden item."""
    if not isinstance(value, dict) or not value.keys() <= set(keys):
        raise wrong(field, value, f"an object with only {', '.join(keys)}")
    return value


def _entries(value: object, field: str, keys: tuple[str, ...]) -> list[Mapping[str, object]]:
    entries = [] if value is None else as_list(value)
    _check_count(len(entries), field)
    return [parse_object(entry, f"a {field}", keys) for entry in entries]


def _named(value: object, field: str, example: str) -> list[tuple[str, object]]:
    if value is None:
        return []
    if not isinstance(value, dict):
        raise wrong(field, value, f"an object such as {example}")
    _check_count(len(value), field)
    return [(parse_id(n, f"a name in {field}").strip().casefold(), v) for n, v in value.items()]


def _check_count(count: int, field: str) -> None:
    if count > MOST_RULES:
        raise RecordError(f"{field} has {count:,} entries; the limit is {MOST_RULES}")


def _where(value: object, field: str) -> tuple[Condition, ...]:
    named = _named(value, field, '{"brand": "Acme"}')
    return tuple(_condition(name, test, f"{field}.{name[:80]}") for name, test in named)


def _condition(name: str, test: object, field: str) -> Condition:
    if not isinstance(test, dict):
        return Condition(name, _values(test, field))
    if not test or None in test.values() or not test.keys() <= {"not", "min", "max"}:
        raise wrong(field, test, "a value, a list of values, or an object with not, min or max")
    return Condition(
        name,
        none_of=_values(test["not"], f"{field}.not") if "not" in test else (),
        min=parse_bounded(test.get("min"), f"{field}.min"),
        max=parse_bounded(test.get("max"), f"{field}.max"),
    )


def _values(given: object, field: str) -> tuple[str, ...]:
    values = as_list(given)
    texts = [value_text(value) for value in values if isinstance(value, str | int | float)]
    if not texts or len(texts) < len(values) or not all(texts):
        raise wrong(field, given, "a text, a number, a flag, or a list of them")
    return tuple(dict.fromkeys(parse_id(text, field) for text in texts))
