"""Reading what a user said: what they want, what they do not, and their bounds on price.

The catalogue tells which words name a thing, and a small model tells the stance on each.
Words that neither can settle are left unread, and change nothing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from tidemem.inference.encoder import Encoder
from tidemem.inference.stance import SURE, THING, StanceModel, StanceUnavailableError
from tidemem.operators.steering.clauses import Clause, Group, Part, clauses, segments
from tidemem.operators.steering.matching import match, named_items
from tidemem.operators.steering.mentions import Mention, PhraseResolver
from tidemem.operators.steering.prices import Prices, without_prices
from tidemem.operators.steering.words import (
    CHEAP,
    FILLERS,
    FOREIGN,
    MONEY,
    Word,
    normalised,
    words_of,
)
from tidemem.schemas.tables import Stance
from tidemem.schemas.wire import Understood
from tidemem.state.shared.catalogue import Catalogue
from tidemem.state.shared.terms import FREE, stems

MOST_PHRASES = 8

_READ_CHARACTERS, _MOST_MENTIONS = 2000, 24
# A word's keyness is its share of the items, times its rank in English.
_LEAST_KEYNESS, _BESIDE_THE_BEST, _RANK_OF_A_RARE_WORD = 6, 1 / 8, 100_000
_LEAST_SHARE = 1 / 1000  # so that a large catalogue's one peanut still counts
_CHEAPEST_SHARE = 1 / 3
_ANY_PRICE, _IMPLIED = "I do not care about the price.", 1.5  # in log-odds
_MODIFIED = FILLERS | {"no"}
_EXCEPTING = frozenset({"except", "without", "minus", "apart", "other"})
_INVERTING = frozenset({"no", "nothing", "less", "worse"})
_AFTERTHOUGHT = re.compile(r"(?:,|[,.] (?:or|nor|and|also)) @|[,.] @ either")
_LINKS = frozenset({"with", "in", "for", "of", "on", "by", "from", "a", "the"})


class InstructionReader:
    """Reads a user's words as what they want, refuse and will pay, in the catalogue's terms."""

    def __init__(self, catalogue: Catalogue, encoder: Encoder, model: StanceModel) -> None:
        self._catalogue, self._model = catalogue, model
        self._resolver = PhraseResolver(catalogue, encoder)

    def read(self, text: str) -> Understood:
        if not self._catalogue.rows:
            return Understood(unread=(text.strip(),))
        plain, prices = without_prices(
            self._resolver.hyphenated(normalised(text[:_READ_CHARACTERS]))
        )
        words = words_of(plain)
        mentions = self._resolver.mentions(plain, words)
        in_names = {word for m in mentions if m.names and m.words[1:] for word in m.words}
        if any(word.text in FOREIGN for word in words if word not in in_names):
            return Understood(unread=(text.strip(),))
        tally = _Tally(plain, prices)
        if mentions[_MOST_MENTIONS:]:
            cut = mentions[_MOST_MENTIONS].start
            tally.unread.append(plain[cut:])
            words, mentions = [w for w in words if w.end <= cut], mentions[:_MOST_MENTIONS]
        pieces = segments(words, self._resolver.resolved(plain, mentions))
        try:
            topical = [self._with_topics_only(p) if mentions[1:] else p for p in pieces]
            self._read_clauses(clauses(topical), tally)
        except StanceUnavailableError:
            return Understood(unread=(text.strip(),))
        if tally.is_cheap and not tally.prices.most:
            self._bound_cheaply(tally)
        found = tally.understood(text[_READ_CHARACTERS:])
        return Understood(unread=(text.strip(),)) if found.is_empty else found

    def names_for(self, phrase: str) -> tuple[str, ...]:
        """Return the catalogue's names for the things in a phrase."""
        plain = normalised(phrase)
        found = self._resolver.mentions(plain, words_of(plain))
        if len(found) == 1 and not found[0].is_lack:
            return self._resolver.resolved(plain, found)[0].names or self._if_like_an_item(plain)
        return self._if_like_an_item(plain)

    def _if_like_an_item(self, phrase: str) -> tuple[str, ...]:
        return (phrase,) if self._resolver.is_like_an_item(phrase) else ()

    def _with_topics_only(self, piece: Clause) -> Clause:
        """Return the clause without the mentions that only happen to match a word of some title."""
        verbs = {  # "hide the puzzles"
            part
            for part, following in zip(piece.parts, piece.texts[1:], strict=False)
            if following == "the" and isinstance(part, Mention) and not part.is_label
        }
        known = [mention for mention in piece.mentions if mention.names and mention not in verbs]
        if piece.plain_stance or not known:
            return piece
        keyness = dict(zip(known, map(self._keyness, known), strict=True))
        least = max(_LEAST_KEYNESS, _BESIDE_THE_BEST * max(keyness.values()))
        for group in piece.groups():
            if not any(mention.is_label or keyness.get(mention, 0) >= least for mention in group):
                for mention in group:
                    piece.parts[piece.parts.index(mention)] = Mention(mention.words, ())
        return piece

    def _keyness(self, mention: Mention) -> float:
        ranks = self._model.word_ranks([word.text for word in mention.words])
        rarest = max(rank or _RANK_OF_A_RARE_WORD for rank in ranks) * len(ranks) ** 2
        return max(mention.items / len(self._catalogue), _LEAST_SHARE) * rarest

    def _read_clauses(self, found: Sequence[Clause], tally: "_Tally") -> None:
        topics = sum(bool(mention.names) for clause in found for mention in clause.mentions)
        sides = [self._sides(clause, tally.plain, topics) for clause in found]
        for at in range(1, len(found)):
            follows_a_refusal = any(stance == Stance.AVOIDS for _, stance in sides[at - 1])
            opener, texts = found[at].opener, found[at].texts
            if follows_a_refusal and opener in _EXCEPTING:
                sides[at - 1] = sides[at] = []  # "no snacks except popcorn"
            elif opener == "less" or (opener == "than" and _INVERTING & {*found[at - 1].texts}):
                sides[at - 1] = sides[at] = []  # "there is no better drink than tea"
            elif follows_a_refusal and _AFTERTHOUGHT.fullmatch(" ".join((opener, *texts))):
                sides[at] = []  # "no coffee, tea" may mean either
        for at, clause in enumerate(found[:-1]):
            if not clause.names_something and self._leads_to_refusals(clause, found[at + 1], tally):
                for listed in takewhile(lambda n: _is_bare(found[n]), range(at + 1, len(found))):
                    sides[listed] = []
        for clause, taken in zip(found, sides, strict=True):
            if taken:
                self._take(clause, taken, tally)
            elif not (clause.names_something or self._is_about_prices(clause, tally)):
                if topics or not self._is_wanted_by_meaning(clause, tally):
                    tally.leave(clause)
            elif clause.names_something:
                tally.leave(clause)

    def _leads_to_refusals(self, lead: Clause, following: Clause, tally: "_Tally") -> bool:
        """Return whether a list of refusals follows, as in "I am allergic to these. Nuts. Eggs"."""
        if not _is_bare(following) or set(lead.texts) <= FILLERS | MONEY or following.opener == ";":
            return False
        sentence = f"{tally.said(lead.parts[0], lead.parts[-1])}, {THING}"
        return self._stances([sentence]) == [Stance.AVOIDS]

    def _sides(self, clause: Clause, plain: str, topics: int) -> list[tuple[Group, Stance | None]]:
        """Return the stance on each group of things in the clause."""
        groups = [group for group in clause.groups() if any(mention.names for mention in group)]
        if clause.is_contrast:  # "shampoo without parabens for my dog"
            refused, *rest = clause.groups()
            uses = (group for group in rest if "for" in clause.before(group[0]) and group in groups)
            return [(refused, Stance.AVOIDS), *((group, Stance.LIKES) for group in uses)]
        if stance := clause.plain_stance:
            return [(group, stance) for group in groups]
        if not (groups and self._is_english(clause)):
            return []
        judged = self._stances([_premise(clause, group, plain) for group in groups])

        def is_incidental(group: Group, stance: Stance | None) -> bool:
            """Return whether it is only mentioned, like the dog in "my dog hates fish"."""
            before = clause.before(group[0])
            is_owned = topics > len(group) and before[-1:] in (["my"], ["our"])
            return is_owned and (len(before) == 1 or stance != Stance.LIKES)

        return [side for side in zip(groups, judged, strict=True) if not is_incidental(*side)]

    def _stances(self, sentences: Sequence[str]) -> list[Stance | None]:
        """Return each sentence's stance on `THING`, or None where the model is unsure."""
        leanings = self._model.leanings(sentences)
        return [
            Stance.LIKES if x > SURE else Stance.AVOIDS if x < -SURE else None for x in leanings
        ]

    def _take(
        self, clause: Clause, sides: list[tuple[Group, Stance | None]], tally: "_Tally"
    ) -> None:
        refused = [group for group, stance in sides if stance == Stance.AVOIDS]
        is_cheap = CHEAP in clause.texts
        if not any(stance for _, stance in sides) or (is_cheap and refused):
            tally.leave(clause)
            return
        tally.is_cheap |= is_cheap
        for group, stance in sides:
            tally.unread += (tally.said(m, m) for m in group if not (stance and m.names))
            if stance == Stance.LIKES:
                for mention in group:
                    tally.want(mention, self._catalogue)
        for group in self._narrowed(clause, refused, tally):
            for mention in group:
                if mention.is_lack:  # "nothing leather-free"
                    tally.unread.append(tally.said(mention, mention))
                else:
                    tally.unwanted += mention.names
        tally.unread += (tally.said(*span) for span in _unmet_conditions(clause))

    def _narrowed(self, clause: Clause, refused: list[Group], tally: "_Tally") -> Iterator[Group]:
        """Yield what is refused. "No boots with laces" bars neither all boots nor all laces."""
        if len(refused) != 2 or not set(clause.between(refused[0][-1], refused[1][0])) <= _LINKS:
            yield from refused
            return
        first, second = ([name for mention in group for name in mention.names] for group in refused)
        both = (f"{one} {other}" for one in first for other in second)
        if names := tuple(n for n in both if named_items(stems(n), self._catalogue).size):
            yield [Mention(refused[0][0].words, names)]
        else:
            tally.leave(clause)

    def _is_about_prices(self, clause: Clause, tally: "_Tally") -> bool:
        """Take in a clause that names no thing, if it asks for a low price or for any."""
        if CHEAP in clause.texts:
            sentence = tally.said(clause.parts[0], clause.parts[-1]).replace(CHEAP, THING)
            stance = clause.plain_stance or self._stances([sentence])[0]
            is_cheap = stance == Stance.LIKES and not clause.mentions
            tally.is_cheap |= is_cheap
            return is_cheap
        if MONEY.isdisjoint(clause.texts):
            return False
        if tally.prices == Prices():
            sentence = tally.said(clause.parts[0], clause.parts[-1])
            if self._model.entailment(sentence, _ANY_PRICE) < _IMPLIED:
                return False
            tally.prices = Prices(least=0.0)
        return True

    def _is_wanted_by_meaning(self, clause: Clause, tally: "_Tally") -> bool:
        """Take in a request such as "sleep outdoors", which no item's words have."""
        phrase = " ".join(tally.said(mention, mention) for mention in clause.mentions)
        if not phrase or clause.plain_stance == Stance.AVOIDS or FREE in "".join(stems(phrase)):
            return False
        if not self._resolver.is_like_an_item(phrase):
            return False
        words = [word for mention in clause.mentions for word in mention.words]
        if words[1:] or not clause.plain_stance:
            if not all(self._model.word_ranks([word.text for word in words])):
                return False
            # With each word as the thing in turn, the others may show a refusal: "whisky stinks".
            things = ([Mention((word,), ())] for word in words[:MOST_PHRASES])
            premises = [_premise(clause, thing, tally.plain) for thing in things]
            if Stance.AVOIDS in self._stances(premises):
                return False
        tally.wanted.append(phrase)
        tally.is_cheap |= CHEAP in clause.texts
        return True

    def _is_english(self, clause: Clause) -> bool:
        """Return whether at least half of the words that name nothing are English."""
        common = sum(isinstance(part, Word) and not part.is_mark for part in clause.parts)
        others = [w.text for m in clause.mentions if not m.names for w in m.words]
        others = [word for word in others if word.isalpha()]
        ranks = self._model.word_ranks(others)
        # Many short words of other languages are also pieces of English ones.
        ranked = (word for word, rank in zip(others, ranks, strict=True) if rank)
        known = sum(common > 0 or len(word) > 3 for word in ranked)
        return 2 * (common + known) >= common + len(others)

    def _bound_cheaply(self, tally: "_Tally") -> None:
        """Cap the price at the lowest third of the prices of what is wanted."""
        prices = self._catalogue.prices[: len(self._catalogue)]
        is_wanted = np.any([match(name, self._catalogue).is_named for name in tally.wanted], axis=0)
        prices = prices[is_wanted] if is_wanted.any() else prices
        if (prices := prices[~np.isnan(prices)]).size:
            most = float(np.quantile(prices, _CHEAPEST_SHARE, method="lower"))
            tally.prices = tally.prices._replace(most=most)
        else:
            tally.unread.append(CHEAP)


@dataclass(slots=True)
class _Tally:
    """What has been made of a text so far."""

    plain: str
    prices: Prices
    is_cheap: bool = False
    wanted: list[str] = field(default_factory=list)
    unwanted: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)

    def said(self, first: Part, last: Part) -> str:
        return self.plain[first.start : last.end]

    def leave(self, clause: Clause) -> None:
        """Report a clause as unread, unless it only led up to a price or is a courtesy."""
        is_empty = not clause.mentions and self.prices != Prices()
        if not (is_empty or set(clause.texts) <= FILLERS - {CHEAP}):
            self.unread.append(self.said(clause.parts[0], clause.parts[-1]))

    def want(self, mention: Mention, catalogue: Catalogue) -> None:
        """Record a wanted thing. Whoever wants "dairy-free milk" also wants no dairy."""
        (self.unwanted if mention.is_lack else self.wanted).extend(mention.names)
        lacked = (w.text.removesuffix(FREE) for w in mention.words if w.text.endswith(FREE))
        self.unwanted += (name for name in lacked if named_items(stems(name), catalogue).size)

    def understood(self, rest: str) -> Understood:
        """Return the reading. A thing on both sides is unread, as are phrases past the limit."""
        wanted, unwanted = ({stems(n): n for n in side} for side in (self.wanted, self.unwanted))
        both = [name for key, name in wanted.items() if key in unwanted]
        likes = [name for key, name in wanted.items() if key not in unwanted]
        avoids = [name for key, name in unwanted.items() if key not in wanted]
        unread = (
            *self.unread,
            *both,
            *likes[MOST_PHRASES:],
            *avoids[_MOST_MENTIONS:],
            rest.strip(),
        )
        kept = tuple(likes[:MOST_PHRASES]), tuple(avoids[:_MOST_MENTIONS])
        return Understood(*kept, *self.prices, tuple(dict.fromkeys(filter(None, unread))))


def _is_bare(clause: Clause) -> bool:
    return clause.names_something and clause.plain_stance == Stance.LIKES


def _unmet_conditions(clause: Clause) -> Iterator[tuple[Part, Part]]:
    """Yield the first and last of words such as "under 2 kg", or "blue" where no tent is blue."""
    padded = [None, *clause.parts, None]
    for before, part, after in zip(padded, clause.parts, padded[2:], strict=False):
        if isinstance(part, Mention) and not part.names:
            may_modify = before is None or (isinstance(before, Word) and before.text in _MODIFIED)
            if part.words[0].text.isdigit():
                yield before or part, part
            elif may_modify and isinstance(after, Mention) and after.names:
                yield part, part


def _premise(clause: Clause, group: Group, plain: str) -> str:
    before = plain[clause.parts[0].start : group[0].start]
    return f"{before}{THING}{plain[group[-1].end : clause.parts[-1].end]}"
