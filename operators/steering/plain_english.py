"""Reading an instruction by rules: what is wanted, what is not, and the bounds on price."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tidemem.schemas.wire import Understood

MOST_PHRASES = 8

_READ_CHARACTERS = 2000


def _any_of(words: str) -> str:
    """A pattern for any of the phrases between commas, the longest first."""
    phrases = sorted((phrase.strip() for phrase in words.split(",")), key=len, reverse=True)
    return "(?:" + "|".join(phrase.replace("'", "'?") for phrase in phrases) + ")"


_SIGN = r"[$€£¥]"
_CURRENCY = r"(?:dollars?|bucks|usd|euros?|eur|pounds?|quid|gbp)\b"
_NUMBER = r"(?:\d{1,3}(?:,\d{3})++|\d++)(?:[.,]\d\d?\b)?+"
_MONEY = rf"(?:{_SIGN} ?{_NUMBER}|{_NUMBER} ?(?:{_SIGN}|{_CURRENCY}))"
_BARE = rf"{_NUMBER}(?= ?(?:[,.;!?]|$|(?:and|but|please)\b))"  # no unit follows
_AMOUNT = rf"(?P<amount>{_MONEY}|{_BARE})"
_BELOW = _any_of("under, below, less than, cheaper than, at most, up to, max, maximum, within")
_ABOVE = _any_of("over, above, more than, dearer than, more expensive than, at least, min, minimum")
_DENIED = _any_of("no, not, nothing, never, don't, do not, won't, can't")
_SPENDING = _any_of("want, to, spend, pay, go, anything, that costs, costing, priced")
_RANGE = re.compile(
    rf"(?:\b(?:between|from) )?(?<![\w.])(?P<low>{_MONEY}|{_NUMBER}) ?(?:-|to|and) ?"
    rf"(?P<high>{_MONEY}|{_BARE})"
)
_BOUND = re.compile(
    rf"(?:\b(?P<denied>{_DENIED})(?: {_SPENDING})* )?"
    rf"(?:(?P<below>\b{_BELOW}|<=?|\bbudget(?: is| of|:)?)|\b{_ABOVE}|>=?) ?{_AMOUNT}"
)
_OPEN_END = re.compile(
    rf"(?P<amount>{_MONEY}) (?:(?P<below>or less|or under|or cheaper|max|tops|at most)"
    r"|or more|and up|or over)\b"
)
# A bare number after these is an age or a year.
_NOT_A_PRICE = re.compile(
    r"\b(?:kids?|child(?:ren)?|ages?d?|boys?|girls?|wom[ae]n|m[ae]n|people|made|released|sizes?) $"
)

_AGAINST = _any_of(
    "no, not, non, nothing, none, never, without, except, except for, excluding, exclude, avoid,"
    "avoids, avoiding, hate, hates, hated, dislike, dislikes, disliked, detest, detests, don't,"
    "doesn't, do not, does not, won't, isn't, aren't, can't stand, cannot stand, can't eat, skip,"
    "tired of, sick of, fed up with, allergic to, anything but, everything but, other than,"
    "apart from, instead of, rather than, no more, fewer, stop, neither"
)
_NOT_AGAINST = r"(?! (?:only|just|mind|matter|sure|know|miss|get enough)\b)"
_CUE = re.compile(rf"(?<![\w-]){_AGAINST}(?![\w-]){_NOT_AGAINST}|\bnon-(?=\w)")
_TURN = re.compile(
    r"[;!?\n]|\.(?!\w)|(?<!anything )(?<!everything )\bbut\b|\b(?:however|although|though)\b"
    r"|\binstead\b(?! of)"
    r"|(?:,|\band) (?=(?:i|we|just|only|more|show|give|something|loves?|likes?)\b)"
)
_ONLY = re.compile(r"\b(?:nothing but|not only|not just|don't mind|do not mind)\b")
_LIST = re.compile(r",|/|\b(?:and|or|nor)\b")
_LIST_END = re.compile(r"\b(?:and|or|nor)\b")
_FILLER = _any_of(
    "i, i'm, i'd, i am, we, we're, me, my, our, the user, this user, user, they, he, she, a, an,"
    "the, some, any, anything, something, more, really, just, only, also, ever, again, anymore,"
    "at all, please, thanks, want, wants, need, needs, like, likes, love, loves, enjoy, enjoys,"
    "prefer, prefers, would, looking, look, show, showing, give, find, recommend, recommending,"
    "suggest, buy, buys, into, interested in, a fan of, for, with, about, of, to, from, by, is,"
    "are, that, that's, it, too, very, do, related, prices, price, priced, costing, costs, cheap,"
    "somewhere, anywhere, good, nice"
)
_EDGES = re.compile(rf"^(?:{_FILLER}(?: |$))+|(?: {_FILLER})+$")


@lru_cache(maxsize=4096)
def understand(text: str) -> Understood:
    plain = text[:_READ_CHARACTERS].casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    rest, least, most = _without_prices(re.sub(r"[^\S\n]+", " ", plain))
    wanted: dict[str, None] = {}
    unwanted: dict[str, None] = {}
    for clause in _TURN.split(_ONLY.sub(",", rest)):
        for is_wanted, words in _sides(clause):
            (wanted if is_wanted else unwanted).update(dict.fromkeys(_phrases(words)))
    kept = tuple(phrase for phrase in wanted if phrase not in unwanted)
    return Understood(kept[:MOST_PHRASES], tuple(unwanted)[:MOST_PHRASES], least, most)


def is_against(text: str) -> bool:
    """Whether it speaks only of what is not wanted."""
    found = understand(text)
    return bool(found.unwanted and not found.wanted)


def amounts_in(text: str) -> set[float]:
    return set(map(_value, re.findall(_NUMBER, text)))


def _without_prices(text: str) -> tuple[str, float | None, float | None]:
    bounds: dict[bool, float] = {}  # by whether it is the upper one

    def of_range(found: re.Match[str]) -> str:
        if not re.search(rf"{_SIGN}|{_CURRENCY}", found[0]):
            return found[0]
        bounds[False], bounds[True] = sorted(map(_value, found.group("low", "high")))
        return ";"

    def of_bound(found: re.Match[str]) -> str:
        is_bare = not re.search(rf"{_SIGN}|{_CURRENCY}", found["amount"])
        if is_bare and _NOT_A_PRICE.search(found.string[: found.start()]):
            return found[0]
        is_denied = bool(found.groupdict().get("denied"))
        bounds[bool(found["below"]) != is_denied] = _value(found["amount"])
        return ";"

    rest = _OPEN_END.sub(of_bound, _BOUND.sub(of_bound, _RANGE.sub(of_range, text)))
    return rest, bounds.get(False), bounds.get(True)


def _value(amount: str) -> float:
    digits = re.sub(r"[^\d.,]|,(?=\d{3})", "", amount)
    return float(digits.replace(",", "."))


def _sides(clause: str) -> Iterator[tuple[bool, str]]:
    """A denial runs to the next comma, or through a list that ends in "and" or "or"."""
    before, *denials = _CUE.split(clause)
    yield True, before
    for denied in denials:
        parts = denied.split(",")
        last = max((at for at, part in enumerate(parts) if _LIST_END.search(part)), default=0)
        yield False, ",".join(parts[: last + 1])
        yield True, ",".join(parts[last + 1 :])


def _phrases(words: str) -> Iterator[str]:
    for part in _LIST.split(words):
        phrase = _EDGES.sub("", part.strip(" \t\"'():-"))
        if any(character.isalnum() for character in phrase):
            yield phrase
