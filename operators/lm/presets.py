"""Which operators each kind of memory is written and read by."""

from collections.abc import Callable, Sequence

from tidemem.operators.lm import interests
from tidemem.operators.lm.atomrec import atomic_notes, paths
from tidemem.operators.lm.memrec import summaries
from tidemem.operators.lm.prompting.page import Toolkit
from tidemem.operators.lm.ranking import Briefing, Need
from tidemem.operators.lm.steam import atoms
from tidemem.schemas.messages import Edit, Reflection

WRITERS: dict[str, Callable[[Sequence[Reflection], Toolkit], list[Edit]]] = {
    "interests": interests.write,
    "summaries": summaries.write,
    "atomic-notes": atomic_notes.write,
    "atoms": atoms.write,
}
READERS: dict[str, Callable[[Sequence[Need], Toolkit], list[Briefing | None]]] = {
    "interests": interests.brief,
    "summaries": summaries.brief,
    "atomic-notes": paths.brief,
    "atoms": atoms.brief,
    "none": interests.brief,
}
