"""The stage that reads what users say: stated preferences and, with a model, instructions."""

from collections.abc import Sequence

from msgspec.structs import replace

from tidemem.inference.lm import LmUnavailableError
from tidemem.operators.lm.reading import read
from tidemem.operators.steering.plain_english import understand as by_rules
from tidemem.schemas.hashing import stable_id
from tidemem.schemas.messages import MemoryJob, Said, Statement
from tidemem.schemas.tables import user_owner
from tidemem.schemas.wire import Preference, Understood
from tidemem.state.vectors import pack
from tidemem.streams.stage import Effects, Topic, Worker


def understand(batch: Sequence[Said], worker: Worker) -> Effects:
    effects = Effects()
    for said, found in zip(batch, _readings(batch, worker), strict=True):
        if said.query:
            effects.send(Topic.QUERIES, said.user_id, replace(said.query, understood=found))
        elif said.preference:
            owner, statement = user_owner(said.user_id), _statement(said.preference, found, worker)
            effects.send(Topic.MEMORY_JOBS, owner, MemoryJob(owner, statements=(statement,)))
    return effects


def reads_with_a_model(worker: Worker) -> bool:
    """A method that ranks with a model shows it the instruction itself."""
    return worker.memory_lm is not None and worker.settings.method.ranker == "online"


def _readings(batch: Sequence[Said], worker: Worker) -> list[Understood]:
    """While the model is down, which the metrics show, the rules read."""
    worded = list({(said.user_id, said.text): None for said in batch if said.text})
    found = {}
    if worker.memory_lm and worded:
        try:
            found = dict(zip(worded, read(worded, worker.memory_lm, worker.settings), strict=True))
        except LmUnavailableError:
            if not worker.settings.answer_without_lm:
                raise
    return [found.get((said.user_id, said.text)) or by_rules(said.text) for said in batch]


def _statement(preference: Preference, found: Understood, worker: Worker) -> Statement:
    phrases = [*found.wanted, *found.unwanted]
    vectors = worker.text_encoder.encode_queries(phrases) if phrases else ()
    id_ = stable_id("said", preference.timestamp, preference.text, preference.remove)
    return Statement(id_, preference.timestamp, found, tuple(map(pack, vectors)), preference.remove)
