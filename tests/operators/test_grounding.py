"""What a model writes is kept only if it cites evidence that it was shown."""

import json
import re

import pytest
from builders import Driver, event, shelf
from scripted_lm import scripted

from tidemem.operators.lm.prompting import shapes
from tidemem.operators.lm.prompting.page import PromptPage
from tidemem.schemas.methods import method_named
from tidemem.schemas.settings import Settings
from tidemem.schemas.tables import Origin, Stance

METHODS = ["tidemem", "memrec", "atomrec", "steam"]


def run(folder, name, old, new, *changes):
    """A model's notes, and its usage, when a pattern is replaced in each sensible reply."""
    lm, _, account = scripted(folder, lambda call: re.sub(old, new, json.dumps(call.sensible())))
    pipeline = Driver(shelf(), lm=lm, method=method_named(name, ("calls_per_event=1", *changes)))
    pipeline.send(event("ann", "tea0", 0, text="I drink tea all day."))
    notes = [note for note in pipeline.notes("ann") if note.origin == Origin.MODEL]
    return notes, account.by_purpose.values()


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("grounded", [True, False])
def test_a_note_that_cites_nothing_is_stored_only_with_grounding_off(tmp_path, name, grounded):
    uncited = (r'"cites": \[.*?\]', '"cites": []')
    notes, usage = run(tmp_path, name, *uncited, f"grounded={grounded}")
    assert (not notes, any(part.ungrounded for part in usage)) == (grounded, grounded)
    assert not any(part.invalid for part in usage)


@pytest.mark.parametrize("name", METHODS)
def test_a_note_that_cites_what_was_not_shown_is_a_failure(tmp_path, name):
    notes, usage = run(tmp_path, name, r'"cites": \[.*?\]', '"cites": ["e9"]')
    assert (notes, sum(part.failures for part in usage)) == ([], 1)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("words", ["4X", "Infusions", "喜欢绿茶"])
def test_a_cited_note_needs_no_word_of_its_evidence(tmp_path, name, words):
    (note,), _ = run(tmp_path, name, '"tea"', f'"{words}"')
    assert words in note.text


@pytest.mark.parametrize("name", ["tidemem", "atomrec", "steam"])
def test_a_notes_stance_is_its_field_and_not_its_wording(tmp_path, name):
    (against,), _ = run(tmp_path / "a", name, '"likes"', '"dislikes"')
    (liking,), _ = run(tmp_path / "b", name, '"tea"', '"Never without tea"')
    assert (against.stance, liking.stance) == (Stance.AVOIDS, Stance.LIKES)


def test_an_uncited_part_is_dropped_and_the_rest_of_its_reply_kept(tmp_path):
    cited, uncited = {"text": "Teas", "cites": ["n1"]}, {"text": "Stamps", "cites": []}
    lm, _, account = scripted(tmp_path, lambda call: {"one": uncited, "some": [uncited, cited]})
    page = PromptPage(Settings())
    page.add("Neighbours", ["tea"], "n")
    claim = page.claim(text=shapes.text(50))
    question = page.question("synthesize", shapes.record(one=claim, some=shapes.several(claim, 2)))
    assert lm.ask([question]) == [{"one": {}, "some": [cited]}]
    assert account.by_purpose["synthesize"].ungrounded == 2
