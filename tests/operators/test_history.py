import random

from tidemem.operators.retrieval.history import LATEST_ITEMS, history_of
from tidemem.schemas.tables import Event
from tidemem.state.view import View


def view_of(events):
    view = View(4)
    for item in range(300):
        view.graph.add_item(str(item))
    for event in events:
        view.put(event)
    return view


def test_a_long_history_is_the_same_whether_or_not_the_view_has_some_of_its_events():
    rng = random.Random(0)
    events = [Event("ann", str(n), str(rng.randrange(300)), float(n), None, 0) for n in range(3000)]
    for places in ([2999], [2990, 2800], [5, 2999]):
        unobserved = [events[at] for at in places]
        view = view_of(event for at, event in enumerate(events) if at not in places)
        for before in (3, 2900, None):
            history = history_of(view, "ann", before, [*unobserved, events[0]])
            had = [int(event.item_id) for event in events[:before]]
            assert (history.events, set(history.ever.tolist())) == (len(had), set(had))
            assert history.items.tolist() == list(dict.fromkeys(reversed(had)))[:LATEST_ITEMS]
        assert len(history.ever) < history.events / 4
