"""Prices as shops write them. The currency is dropped, and never converted."""

import math
import re
import reprlib
import unicodedata
from decimal import Decimal

from tidemem.schemas.errors import RecordError
from tidemem.schemas.names import NO_ID

_LONGEST = 64
_NO_PRICE = {name.lower() for name in NO_ID} | {"na", "-", "\u2013", "\u2014"}
_CURRENCY = r"(?:[A-Z]{0,3}[$¢-¥\u20a0-\u20c0円元]|[A-Z]{3}|(?i:usd|eur|gbp|kr|zł|kč|rs|fr)\.?)"
_AMOUNT = r"\d+(?:[.,' ]\d+)*|\.\d+"
_PRICE = re.compile(
    rf"(?i:from |starting at )?{_CURRENCY}? ?(?P<amount>{_AMOUNT})(?:[.,]-)? ?{_CURRENCY}?"
    rf"(?: ?(?:[-\u2013\u2014~]|to) ?{_CURRENCY}? ?(?:{_AMOUNT}) ?{_CURRENCY}?)?",
    re.ASCII,
)
# Groups of two are India's. Money has no third decimal, so `1,299` is a whole amount.
_GROUPED = re.compile(r"([1-9]\d{0,2}([.,' ])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d+))?")


def parse_price(value: object, *, has_decimal_commas: bool = False) -> float | None:
    """Parse `12.99`, `$1,299.00`, `12,99 €` or `Free`. A range gives its first price."""
    price = None
    if isinstance(value, str) and len(value.strip()) <= _LONGEST:
        text = " ".join(unicodedata.normalize("NFKC", value).replace("\u2019", "'").split())
        if text.lower() in _NO_PRICE:
            return None
        if re.fullmatch(r"\d(\.\d+)?[eE][+-]?\d+", text):
            price = float(text)
        elif written := _PRICE.fullmatch(text):
            is_plain = written["amount"] == text and not has_decimal_commas
            price = _amount(written["amount"], text, is_plain=is_plain)
        elif re.fullmatch(r"(?i)\D*\bfree\b(?! (shipping|delivery))\D*", text):
            price = 0.0
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        price = float(Decimal(value))  # unlike an int, a Decimal overflows to infinity
    if value is None or (price is not None and math.isnan(price)):
        return None
    if price is None or not 0 <= price < math.inf:
        raise RecordError(f"price is {reprlib.repr(value)}; expected an amount such as $12.99")
    return price


def _amount(amount: str, text: str, *, is_plain: bool) -> float | None:
    grouped = _GROUPED.fullmatch(amount)
    if grouped and re.fullmatch(r"\d+\.\d+", amount) and not re.search("€|EUR", text):
        # Plain, `1.299` is as programs write it. Elsewhere its point may mark thousands.
        return float(amount) if is_plain else None
    if grouped:
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    return float(amount.replace(",", ".")) if re.fullmatch(r"\d*[.,]?\d+", amount) else None
