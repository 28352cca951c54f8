"""Having a language model read instructions and stated preferences."""

from collections.abc import Mapping, Sequence
from functools import partial

from tidemem.inference.lm import BadReplyError, Json, LanguageModel, Question
from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.operators.steering.prices import amounts_in
from tidemem.operators.steering.reader import MOST_PHRASES, InstructionReader
from tidemem.schemas.settings import Settings
from tidemem.schemas.wire import Understood
from tidemem.state.shared.terms import stems

_SHOWN_CHARACTERS = 1000
_PHRASES = shapes.several(shapes.text(60), MOST_PHRASES)
_PRICE = shapes.several(shapes.NUMBER, 1)
_SCHEMA = shapes.record(wanted=_PHRASES, unwanted=_PHRASES, min_price=_PRICE, max_price=_PRICE)


def read(
    said: Sequence[tuple[str, str]],
    own: Mapping[str, Understood],
    reader: InstructionReader,
    lm: LanguageModel,
    settings: Settings,
) -> list[Understood]:
    """Read each user's text. `own` stands where a reply fails, or the text is too long to show."""
    shown = [(user_id, text) for user_id, text in said if len(text) <= _SHOWN_CHARACTERS]
    replies = lm.ask([_question(user_id, text, own[text], settings) for user_id, text in shown])
    found = {
        (user_id, text): _resolved(_understood(reply), own[text], reader)
        for (user_id, text), reply in zip(shown, replies, strict=True)
        if reply
    }
    return [found.get((user_id, text), own[text]) for user_id, text in said]


def _question(user_id: str, text: str, plain: Understood, settings: Settings) -> Question:
    page = PromptPage(settings, user_id)
    page.add("Said", [text])
    return page.question("understand", _SCHEMA, partial(_check, text, plain))


def _understood(reply: Json) -> Understood:
    def phrases(side: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(phrase.casefold().strip() for phrase in reply[side]))

    least, most = (next(map(float, reply[side]), None) for side in ("min_price", "max_price"))
    return Understood(phrases("wanted"), phrases("unwanted"), least, most)


def _resolved(found: Understood, plain: Understood, reader: InstructionReader) -> Understood:
    """Put the model's phrases in the catalogue's words."""
    names = {phrase: reader.names_for(phrase) for phrase in (*found.wanted, *found.unwanted)}
    wanted, unwanted = (
        tuple(dict.fromkeys(name for phrase in side for name in names[phrase]))
        for side in (found.wanted, found.unwanted)
    )
    priced = plain if plain.has_prices else found
    unread = tuple(phrase for phrase in names if not names[phrase])
    return Understood(wanted, unwanted, priced.min_price, priced.max_price, unread)


def _check(text: str, plain: Understood, reply: Json) -> None:
    """Reject a reading that leaves the user's words and numbers, or wants what they refuse."""
    found = _understood(reply)
    for phrase in (*found.wanted, *found.unwanted):
        if not stems(phrase) or not stems(phrase) <= stems(text):
            raise BadReplyError("every phrase must be in the user's own words")
    if not {found.min_price, found.max_price} <= {None, *amounts_in(text)}:
        raise BadReplyError("a price must be a number that the user gave")
    wanted, unwanted = set(map(stems, found.wanted)), set(map(stems, found.unwanted))
    if wanted & {*unwanted, *map(stems, plain.unwanted)} or (plain.unwanted and not unwanted):
        raise BadReplyError("what the user rules out belongs in unwanted alone")
    if found.is_empty and not plain.has_prices:
        raise BadReplyError("it must name something that the user wants or does not")
