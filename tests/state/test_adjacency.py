from hypothesis import given
from hypothesis import strategies as st

from tidemem.state.adjacency import Adjacency, first_from

EDGE = st.tuples(st.integers(0, 2), st.integers(0, 6), st.integers(0, 2**32 - 1))


@given(st.lists(EDGE, unique=True, max_size=40), st.integers(0, 10))
def test_edges_lie_in_time_order_however_they_came_and_went(edges, removed):
    adjacency = Adjacency()
    adjacency.reserve(3)
    for node, time, key in edges:
        adjacency.add(node, (float(time), key, key % 100))
    for node, time, key in edges[:removed]:
        adjacency.remove(node, (float(time), key, key % 100))
    for node in range(3):
        kept = sorted((time, key, key % 100) for at, time, key in edges[removed:] if at == node)
        assert adjacency.of(node).tolist() == kept
        earlier = first_from(adjacency.edges, node, 3.0) - adjacency.edges.start[node]
        assert earlier == sum(time < 3 for time, _, _ in kept)


def test_a_removed_edge_leaves_no_copy_where_its_node_once_lay():
    adjacency = Adjacency()
    adjacency.reserve(1)
    for time in (0.123, *range(1, 30)):
        adjacency.add(0, (float(time), 0, 0))
    adjacency.remove(0, (0.123, 0, 0))
    assert 0.123 not in adjacency.edges.rows["time"]
