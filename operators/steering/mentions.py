"""Finding the words of a saying that name something in the catalogue."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from tidemem.inference.encoder import Encoder
from tidemem.operators.steering.matching import (
    likeness,
    members_of,
    named_items,
    relative_likeness,
    without_sort,
)
from tidemem.operators.steering.words import FAMILIES, SORTS, Word, normalised, words_of
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.terms import FREE, folded, having, stems
from tidemem.state.vectors import Floats

_LONGEST = 5  # words
_TOGETHER = 0.2  # the share of the rarest word's descriptions that must have the others too
_NEAREST_ITEMS, _OTHER_NAMES = 12, 12  # where a synonym is looked for, and how many are tried
_SYNONYM, _SAME = 0.69, 0.78  # cosines: for a word that no item has, and for one that some have
_RARER = 5  # times, for a word to be a variant of a commoner one
_MISSPELLED, _SHORTEST_MISSPELLED = 0.85, 5  # a likeness of spelling; letters
_VARIANT = 0.75  # how alike two spellings of a word are
_AS_ALIKE = 0.88  # of a synonym's items to the phrase, beside its own
_FOR_A_CATEGORY = 0.1  # added to the cosine of a synonym that is one
_LIKE_AN_ITEM = 0.4  # a cosine
_SUBJECTS = frozenset({"i", "we", "don't", "dont", "doesn't", "can't", "cannot", "won't", "longer"})
_NO_NAME = re.compile(r"\bno (\w+(?:'s)? \w+)")


class Mention(NamedTuple):
    """Consecutive words, and the catalogue's names for what they speak of."""

    words: tuple[Word, ...]
    names: tuple[str, ...]  # none, if the catalogue has no such thing
    items: int = 0  # that have the commonest name
    is_label: bool = False
    is_lack: bool = False  # "leather-free", where no item says so; the name is then "leather"

    @property
    def start(self) -> int:
        return self.words[0].start

    @property
    def end(self) -> int:
        return self.words[-1].end


class PhraseResolver:
    """Resolves phrases against one catalogue."""

    def __init__(self, catalogue: Catalogue, encoder: Encoder) -> None:
        self._catalogue, self._encoder = catalogue, encoder

    def hyphenated(self, plain: str) -> str:
        """Join a "no" to its word where a title has the two, as in "no show socks"."""

        def joined(found: re.Match[str]) -> str:
            name = f"no-{found[1]}"
            items = having(stems(name), self._catalogue.terms().in_name)[:_NEAREST_ITEMS]
            titles = (
                folded(self._catalogue.item_at(item).name).replace("-", " ")
                for item in items.tolist()
            )
            is_name = words_of(name)[-1].may_name and any(found[0] in title for title in titles)
            return name if is_name else found[0]

        return _NO_NAME.sub(joined, plain)

    def mentions(self, plain: str, words: Sequence[Word]) -> list[Mention]:
        """Cover the words that could name a product, with the longest known phrases first."""
        found, taken = [], _verbs(words)
        for length in range(_LONGEST, 0, -1):
            for span in zip(*(words[skipped:] for skipped in range(length)), strict=False):
                if taken.isdisjoint(span) and (known := self._known(plain, span)):
                    found.append(known)
                    taken.update(span)
        for is_left, run in groupby(words, lambda word: word.may_name and word not in taken):
            if is_left:
                found += _unknown(tuple(run))
        return sorted(found, key=lambda mention: mention.start)

    def resolved(self, plain: str, mentions: Sequence[Mention]) -> list[Mention]:
        """Return the mentions in the catalogue's words. "Science fiction" becomes one, "sci-fi"."""
        found: list[Mention] = []
        for mention in mentions:
            if found and (joined := self._joined(plain, found[-1], mention)):
                found[-1] = joined
            else:
                found.append(self._resolved(plain, mention))
        return found

    def _joined(self, plain: str, first: Mention, second: Mention) -> Mention | None:
        if plain[first.end : second.start] != " " or first.is_label or second.is_label:
            return None
        name, cosine, _ = self._nearest_name(_unsorted(plain[first.start : second.end]))
        is_one = cosine >= _SAME and self._is_category(name) and name not in first.names
        return self._named((*first.words, *second.words), name) if is_one else None

    def _resolved(self, plain: str, mention: Mention) -> Mention:
        """Add the catalogue's other names for the thing, such as "christmas" for "xmas"."""
        said = plain[mention.start : mention.end]
        if mention.is_label or FREE in "".join(stems(said)) or stems(said) in FAMILIES:
            return mention
        if mention.names and mention.words[-1].term in SORTS:
            said = without_sort(said, self._encoder.encode_queries([said])[0], self._catalogue)
            mention = self._named(mention.words, said)
            if mention.is_label:
                return mention
        said = mention.names[0] if mention.names else _unsorted(said)
        other = self._synonym(said) or (not mention.names and self._respelled(said))
        if not other:
            return mention
        return self._named(mention.words, other)._replace(names=(other, *mention.names))

    def is_like_an_item(self, phrase: str) -> bool:
        vector = self._encoder.encode_queries([phrase])[0]
        return bool(likeness(vector, self._catalogue).max(initial=0) >= _LIKE_AN_ITEM)

    def _known(self, plain: str, span: tuple[Word, ...]) -> Mention | None:
        said, terms = plain[span[0].start : span[-1].end], self._catalogue.terms()
        naming = [word for word in span if word.may_name and word.term not in SORTS]
        if any((word.is_mark and word.text != "&") or word.text == "or" for word in span):
            return None
        is_whole = all(stems(word.text) for word in (span[0], span[-1]))
        if is_whole and terms.labels.of(stems(said)).size and (naming or span[0].may_name):
            return self._named(span, said) if naming or self._is_telling(said) else None
        if not (naming and all(word.may_name for word in span)):
            return None
        if len(span) > 1 and span[-1].term in SORTS:
            rest = self._known(plain, span[:-1])
            if rest and not rest.is_lack and named_items(stems(said), self._catalogue).size:
                return Mention(span, (said,), rest.items)  # `resolved` may yet drop the last word
            return rest and rest._replace(words=span)
        if self._are_together(said) or (len(span) == 1 and self._is_implied(said)):
            return self._named(span, said)
        lacked = said.removesuffix(FREE)
        if (
            len(span) == 1
            and lacked != said
            and (self._are_together(lacked) or self._is_implied(lacked))
        ):
            return self._named(span, lacked)._replace(is_lack=True)
        return None

    def _is_telling(self, sort: str) -> bool:
        """Return whether a label such as Books leaves out most of the catalogue."""
        return 4 * self._catalogue.terms().labels.of(stems(sort)).size < len(self._catalogue)

    def _are_together(self, said: str) -> bool:
        terms, words = self._catalogue.terms(), stems(said)
        if having(words, terms.in_name).size:
            return True
        rarest = min((terms.in_text.of(word).size for word in words), default=0)
        return having(words, terms.in_text).size >= max(min(len(words), 2), _TOGETHER * rarest, 1)

    def _is_implied(self, word: str) -> bool:
        """Return whether items name it in other words, as gluten by "gluten-free" or "wheat"."""
        is_lacked = having(stems(word + FREE), self._catalogue.terms().in_name).size
        return bool(is_lacked or members_of(word, self._catalogue).size)

    def _named(self, span: tuple[Word, ...], name: str) -> Mention:
        terms, words = self._catalogue.terms(), stems(name)
        items = having(words, terms.in_text).size
        return Mention(span, (name,), items, bool(terms.labels.of(words).size))

    def _synonym(self, said: str) -> str | None:
        """Return another name for the thing, unless it is the name of something wider."""
        name, cosine, vector = self._nearest_name(said)
        own, others = (named_items(stems(words), self._catalogue) for words in (said, name))
        if cosine < _SYNONYM or not own.size:
            return name if cosine >= _SYNONYM else None
        # Opposites, such as "men" and "women", are near too.
        if name[0] == said[0] and difflib.SequenceMatcher(a=name, b=said).ratio() > _VARIANT:
            return name
        is_usual = others.size > _RARER * own.size or self._is_category(name)
        if not is_usual or cosine < _SAME:
            return None
        is_within = 2 * np.isin(own, others).sum() > own.size  # as sandals are within shoes
        is_wider = is_within and relative_likeness(others, own, vector, self._catalogue) < _AS_ALIKE
        return None if is_wider else name

    def _nearest_name(self, said: str) -> tuple[str, float, Floats]:
        """Return the nearest word of the items most like a phrase, and its cosine.

        The phrase's vector comes third.
        """
        catalogue, words = self._catalogue, stems(said)
        vector = self._encoder.encode_queries([said])[0]
        alike = likeness(vector, catalogue)
        nearest = np.argpartition(-alike, min(_NEAREST_ITEMS, len(alike)) - 1)[:_NEAREST_ITEMS]
        counts = Counter(name for item in nearest.tolist() for name in self._names_of(item))
        commonest = sorted(counts, key=lambda name: (-counts[name], name))
        names = [n for n in commonest if words.isdisjoint(stems(n)) and FREE not in n]
        if not (names := names[:_OTHER_NAMES]):
            return "", 0, vector
        vectors, calibrated = self._encoder.encode_queries(names), catalogue.calibration().vectors
        cosines = calibrated(vectors) @ calibrated(vector)
        is_category = np.array([self._is_category(name) for name in names]) & (cosines >= _SYNONYM)
        best = int((cosines + _FOR_A_CATEGORY * is_category).argmax())
        return names[best], float(cosines[best]), vector

    def _is_category(self, name: str) -> bool:
        return bool(self._catalogue.terms().categories.of(stems(name)).size)

    def _names_of(self, number: int) -> Iterator[str]:
        item = self._catalogue.item_at(number)
        yield from map(normalised, item.categories)
        yield from (word.text for word in words_of(normalised(item.title or "")) if word.may_name)

    def _respelled(self, said: str) -> str | None:
        if len(said) < _SHORTEST_MISSPELLED or not said.isalpha():
            return None
        index = self._catalogue.terms().in_name
        known = [
            word for word in index.words() if word[0] == said[0] and word[_SHORTEST_MISSPELLED:]
        ]
        close = difflib.get_close_matches(said, known, cutoff=_MISSPELLED)
        return max(close, key=lambda word: index.of(word).size, default=None)


def _verbs(words: Sequence[Word]) -> set[Word]:
    """Return the words that stand where verbs do: "I don't drink coffee", "soap dries my skin"."""
    found = {word for word, after in pairwise(words) if after.text == "me"}
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        follows_a_subject = before.text in _SUBJECTS and after.may_name
        if follows_a_subject or (before.may_name and after.text == "my"):
            found.add(word)
    return found


def _unknown(run: tuple[Word, ...]) -> list[Mention]:
    return [Mention(run, ())] if any(word.term not in SORTS for word in run) else []


def _unsorted(said: str) -> str:
    return " ".join(word.text for word in words_of(said) if word.term not in SORTS)
