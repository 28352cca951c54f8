"""What a review praises and complains of, by rules.

Aspects come from a fixed list, so no word of a review is ever stored or shown.
"""

import re
from collections.abc import Iterable, Sequence

from tidemem.schemas.tables import Opinion

_ASPECTS = {
    "price": "price prices priced value cost deal",
    "quality": "quality build material materials construction",
    "service": "service staff server servers waiter waitress employees bartender owner",
    "food": "food meal meals dish dishes menu",
    "drinks": "drinks cocktails",
    "taste": "taste tastes tasted flavor flavors flavour",
    "portions": "portion portions",
    "atmosphere": "atmosphere ambiance ambience decor vibe",
    "wait": "wait",
    "cleanliness": "cleanliness",
    "scent": "scent smell smells fragrance",
    "texture": "texture consistency",
    "fit": "fit fits size sizing",
    "comfort": "comfort",
    "looks": "design color colour colors",
    "packaging": "packaging box",
    "delivery": "delivery shipping",
    "ease of use": "interface instructions setup",
    "durability": "durability",
    "battery": "battery",
    "sound": "sound sounds audio tone",
    "music": "music soundtrack ost",
    "story": "story plot storyline writing narrative ending",
    "characters": "characters character acting",
    "graphics": "graphics art artwork visuals animation animations",
    "gameplay": "gameplay mechanics combat",
    "puzzles": "puzzles levels",
    "controls": "controls",
    "reliability": "performance",
}
_GOOD = """amazing awesome beautiful best brilliant charming cozy cute engaging enjoyable excellent
    fair fantastic fast fresh fun generous good gorgeous great impressive incredible interesting
    love loved lovely nice outstanding perfect perfectly pleasant quick reasonable reasonably
    responsive smooth solid stunning superb wonderful"""
_BAD = """annoying awful awkward bad boring broken clunky confusing disappointing dull frustrating
    gross hate hated horrible lacking mediocre nasty overpowering poor poorly repetitive slow
    tedious terrible ugly weak worst"""
# Words that name the aspect too.
_VERDICTS = {
    "+price": "affordable bargain inexpensive",
    "-price": "expensive overpriced pricey",
    "+service": "attentive courteous friendly",
    "-service": "rude unfriendly unprofessional",
    "+taste": "delicious flavorful tasty yummy",
    "-taste": "bland soggy stale tasteless",
    "+cleanliness": "spotless",
    "-cleanliness": "filthy",
    "+comfort": "comfortable comfy",
    "-comfort": "uncomfortable",
    "+durability": "durable sturdy",
    "-durability": "flimsy",
    "-reliability": "buggy crashed crashes defective glitchy unplayable",
}
_ASPECT_OF = {word: aspect for aspect, words in _ASPECTS.items() for word in words.split()}
_VERDICT_OF = {word: verdict for verdict, words in _VERDICTS.items() for word in words.split()}
_SIGN_OF = dict.fromkeys(_GOOD.split(), "+") | dict.fromkeys(_BAD.split(), "-")
_DENIALS = frozenset({"not", "no", "never", "nothing", "hardly", "without", "nor", "t"})
_WISHES = frozenset({"if", "wish", "expected", "expecting", "hoping", "could", "should"})
_CLAUSE = re.compile(r"[.,;:!?\n()]|\b(?:but|though|although|however|and)\b")
_WORD = re.compile(r"[a-z]+")
_NEAREST_FIRST = (-1, 1, 2, -2, 3, -3, 4)
_DENIED_WITHIN = 3  # words

_AGREEING_USERS, _AGREEING_SHARE = 3, 0.7
_SHOWN = 3


def opinions_in(review: str | None) -> tuple[str, ...]:
    """Such as `+story` and `-price`. An aspect that is both praised and faulted is left out."""
    found: set[str] = set()
    for clause in _CLAUSE.split(review.lower()) if review else ():
        words = _WORD.findall(clause)
        for at, word in enumerate(words if _WISHES.isdisjoint(words) else ()):
            if word in _VERDICT_OF and not _is_denied(words, at):
                found.add(_VERDICT_OF[word])
            elif word in _ASPECT_OF and (sign := _sign_near(words, at)):
                found.add(sign + _ASPECT_OF[word])
    return tuple(sorted(one for one in found if not {"+" + one[1:], "-" + one[1:]} <= found))


def _sign_near(words: Sequence[str], aspect: int) -> str:
    for at in (aspect + step for step in _NEAREST_FIRST):
        if 0 <= at < len(words) and (sign := _SIGN_OF.get(words[at])):
            # "Not good" is a complaint, but "not bad" is no praise.
            return "-" * (sign == "+") if _is_denied(words, at) else sign
    return ""


def _is_denied(words: Sequence[str], at: int) -> bool:
    return not _DENIALS.isdisjoint(words[max(at - _DENIED_WITHIN, 0) : at])


def tallied(earlier: Iterable[Opinion], new: Iterable[str]) -> tuple[Opinion, ...]:
    """The most spoken of first."""
    counts = {opinion.aspect: [opinion.praise, opinion.complaints] for opinion in earlier}
    for signed in new:
        counts.setdefault(signed[1:], [0, 0])[signed[0] == "-"] += 1
    order = sorted(counts, key=lambda aspect: (-sum(counts[aspect]), aspect))
    return tuple(Opinion(aspect, *counts[aspect]) for aspect in order)


def of_one_user(opinions: Sequence[Opinion]) -> str:
    return _worded(opinions, 1, "praises", "complains of").capitalize()


def of_reviewers(opinions: Sequence[Opinion]) -> str:
    """Only what several say, so that it tells nothing of any one of them."""
    agreed = _worded(opinions, _AGREEING_USERS, "praise its", "complain of its")
    return f"Reviewers {agreed or 'agree on nothing yet'}"


def _worded(opinions: Sequence[Opinion], fewest: int, praise: str, complain: str) -> str:
    def holds(count: int, opinion: Opinion) -> bool:
        return count >= max(fewest, _AGREEING_SHARE * (opinion.praise + opinion.complaints))

    sides = {
        praise: [opinion.aspect for opinion in opinions if holds(opinion.praise, opinion)],
        complain: [opinion.aspect for opinion in opinions if holds(opinion.complaints, opinion)],
    }
    return "; ".join(f"{verb} {', '.join(of[:_SHOWN])}" for verb, of in sides.items() if of)
