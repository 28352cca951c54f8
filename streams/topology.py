"""The whole flow. Every runtime runs these stages, and no others."""

from tidemem.schemas.messages import (
    Envelope,
    Erasure,
    Examples,
    MemoryJob,
    Query,
    Reflection,
    Rerank,
    Round,
    UserJob,
    Utterance,
)
from tidemem.schemas.tables import Table
from tidemem.schemas.wire import Interaction, Item
from tidemem.streams.stage import Lane, Stage, Topic
from tidemem.streams.stages.catalogue import catalogue
from tidemem.streams.stages.concepts import learn_concepts
from tidemem.streams.stages.erase import ERASED_TABLES, erase
from tidemem.streams.stages.observe import observe
from tidemem.streams.stages.reflect import (
    awaits_erasure,
    drop_forgotten_reflections,
    reflect,
    rerank,
)
from tidemem.streams.stages.remember import remember
from tidemem.streams.stages.serve import serve, train
from tidemem.streams.stages.understand import understand
from tidemem.streams.stages.validate import (
    validate_interactions,
    validate_items,
    validate_preferences,
    validate_requests,
)

TOPOLOGY = (
    # -> items-by-id, dead-letters
    Stage(Topic.ITEMS, Envelope, validate_items),
    # -> concept-rounds, dead-letters
    Stage(Topic.ITEMS_BY_ID, Item, catalogue, (Table.ITEMS,), batch=256),
    # -> interactions-by-user, dead-letters
    Stage(Topic.INTERACTIONS, Envelope, validate_interactions),
    # -> queries, examples, concept-rounds, drift, reflections; itself, with a guest's events
    Stage(
        Topic.INTERACTIONS_BY_USER,
        Interaction | UserJob,
        observe,
        (Table.EVENTS, Table.EXPOSURES),
        keyed_by="user",
    ),
    # -> queries, dead-letters
    Stage(Topic.REQUESTS, Envelope, validate_requests, batch=128),
    # -> said, dead-letters
    Stage(Topic.PREFERENCES, Envelope, validate_preferences),
    # -> memory-jobs, queries, dead-letters
    Stage(Topic.SAID, Utterance, understand, batch=16, slow=True),
    # -> recommendations, reranks; said, to read an instruction; interactions-by-user, for a split
    Stage(Topic.QUERIES, Query, serve, keyed_by="user", batch=64),
    # -> recommendations; queries, when stale
    Stage(Topic.RERANKS, Rerank, rerank, keyed_by="user", batch=32, slow=True),
    Stage(Topic.EXAMPLES, Examples, train, (Table.WEIGHTS,), batch=256, lingers=True),
    Stage(Topic.ROUNDS, Round, learn_concepts, (Table.CONCEPTS,), slow=True),
    # -> dead-letters; for a merge, itself and interactions-by-user
    Stage(
        Topic.MEMORY_JOBS,
        MemoryJob,
        remember,
        (Table.NOTES, Table.EDITS, Table.MERGES),
        keyed_by="owner",
        batch=128,
    ),
    # -> memory-jobs, with the edits that it proposes; reflections, for those worth a call
    Stage(
        Topic.REFLECTIONS,
        Reflection,
        reflect,
        keyed_by="user",
        batch=128,
        overlap=4,
        lingers=True,
        after=Topic.MEMORY_JOBS,
        slow=True,
        is_paused=awaits_erasure,
        drop_forgotten=drop_forgotten_reflections,
    ),
    # -> erasures, until each is done; queries, to tell subscribers; concept-rounds
    Stage(
        Topic.ERASURES,
        Erasure,
        erase,
        (Table.FORGOTTEN, *ERASED_TABLES),
        slow=True,
        relieves=(Topic.INTERACTIONS, Topic.INTERACTIONS_BY_USER, Topic.MEMORY_JOBS),
    ),
)
STAGE_OF = {stage.source: stage for stage in TOPOLOGY}

_JOINED = (
    Lane(
        (STAGE_OF[Topic.INTERACTIONS], STAGE_OF[Topic.INTERACTIONS_BY_USER]),
        then=(STAGE_OF[Topic.QUERIES],),
    ),
    Lane((STAGE_OF[Topic.REQUESTS], STAGE_OF[Topic.QUERIES])),
)
LANES = (*_JOINED, *(Lane((s,)) for s in TOPOLOGY if not any(s in j.stages for j in _JOINED)))
