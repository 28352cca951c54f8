"""The stage that reads what users say: stated preferences, and instructions."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.inference.lm import LmUnavailableError
from tidemem.operators.lm.reading import read
from tidemem.operators.notes.stated import job_for
from tidemem.operators.steering.reader import InstructionReader
from tidemem.operators.steering.steer import texts_to_encode
from tidemem.schemas.messages import Utterance
from tidemem.schemas.wire import Preference, Understood
from tidemem.state.vectors import Floats, pack
from tidemem.streams.stage import Effects, Send, StageContext, Topic
from tidemem.streams.stages.validate import refused_preference

_INDEXED_AT_ONCE = 100  # items, between which lists are answered
_NOTHING_READ = (
    "text names nothing in the catalogue that is clearly wanted or unwanted, and no price; "
    "or the log says that the reader's model could not be loaded"
)


def understand(batch: Sequence[Utterance], context: StageContext) -> Effects:
    """Read each text, and pass it on as a memory job or as a query."""
    effects = Effects()
    for said, found in zip(batch, readings(batch, context), strict=True):
        if said.query:
            # The encoder loads here, so that the stage that also answers plain lists need not.
            _vectors(texts_to_encode(found)[:1], context)
            effects.send(Topic.QUERIES, said.user_id, replace(said.query, understood=found))
        elif (stated := said.preference) and not context.view.forgotten.covers(
            said.user_id, stated.timestamp
        ):
            effects.sends.append(_stated(stated, found, context))
    return effects


def reads_with_a_model(context: StageContext) -> bool:
    """Return whether a model reads instructions. One that also ranks is shown them as they are."""
    return context.memory_lm is not None and context.settings.method.ranker == "online"


def readings(batch: Sequence[Utterance], context: StageContext) -> list[Understood]:
    """Read each text. Where there is a language model and it answers well, its reading stands."""
    reader = reader_of(context)
    own = {text: reader.read(text) for text in dict.fromkeys(said.text for said in batch)}
    is_asked = reads_with_a_model(context)
    asked = list({(s.user_id, s.text): None for s in batch if s.preference or is_asked})
    found = {}
    if context.memory_lm and asked:
        try:
            replies = read(asked, own, reader, context.memory_lm, context.settings)
            found = dict(zip(asked, replies, strict=True))
        except LmUnavailableError:  # the metrics show it
            if not context.settings.answer_without_lm:
                raise
    return [found.get((said.user_id, said.text)) or own[said.text] for said in batch]


def reader_of(context: StageContext) -> InstructionReader:
    """Return a reader that lets others have the view whenever it is slow."""
    while context.view.catalogue.index_terms(_INDEXED_AT_ONCE):
        context.give_way()
    return InstructionReader(
        context.view.catalogue, context.text_encoder, _YieldingStanceModel(context)
    )


class _YieldingStanceModel:
    def __init__(self, context: StageContext) -> None:
        self._model, self._released = context.stance_model, context.released

    def leanings(self, sentences: Sequence[str]) -> Floats:
        with self._released():
            return self._model.leanings(sentences)

    def entailment(self, premise: str, hypothesis: str) -> float:
        with self._released():
            return self._model.entailment(premise, hypothesis)

    def word_ranks(self, words: Sequence[str]) -> list[int | None]:
        with self._released():
            return self._model.word_ranks(words)


def _stated(preference: Preference, found: Understood, context: StageContext) -> Send:
    if found.is_empty:
        return refused_preference(preference, _NOTHING_READ)
    job = job_for(preference, found, _vectors([*found.wanted, *found.unwanted], context))
    return Send(Topic.MEMORY_JOBS, job.owner, job)


def _vectors(phrases: Sequence[str], context: StageContext) -> tuple[bytes, ...]:
    return tuple(map(pack, context.text_encoder.encode_queries(phrases))) if phrases else ()
