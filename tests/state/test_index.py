"""One contract for every index."""

import faiss
import msgspec
import numpy as np
import pytest

from tidemem.state.devices import torch_has_cuda
from tidemem.state.index import gpu, inverted_lists
from tidemem.state.index.vector_index import IndexState, VectorIndex, best_device
from tidemem.state.vectors import pack, unit

DIMENSION = 40
SMALL_MAX_K = 64
DEVICES = {"faiss-cpu": "cpu", "lists": "cpu", "faiss-gpu": "gpu", "stand-in": "gpu"}
EXACT = [
    "stand-in",
    pytest.param("torch-cpu", marks=pytest.mark.slow),
    pytest.param("torch-cuda", marks=pytest.mark.gpu),
    pytest.param("faiss-gpu", marks=pytest.mark.gpu),
]
only_exact = pytest.mark.parametrize("new_index", EXACT, indirect=True)


class GpuStandIn:
    """What FAISS's flat GPU index offers, with its limits."""

    def __init__(self, resources, dimension):
        self._flat = faiss.IndexFlatIP(dimension)
        self.add, self.reconstruct_n = self._flat.add, self._flat.reconstruct_n

    @property
    def ntotal(self):
        return self._flat.ntotal

    def search(self, queries, k):
        assert 0 < k <= gpu.GPU_MAX_K
        assert gpu._turn._is_owned()
        return self._flat.search(queries, k)


@pytest.fixture(params=["faiss-cpu", "lists", *EXACT])
def new_index(request, monkeypatch):
    kind = request.param
    if kind == "faiss-gpu" and best_device() != "gpu":
        pytest.skip("needs faiss-gpu and a CUDA device")
    if kind == "torch-cuda" and not torch_has_cuda():
        pytest.skip("needs a CUDA device")
    if kind == "stand-in":
        monkeypatch.setattr(faiss, "GpuIndexFlatIP", GpuStandIn, raising=False)
        monkeypatch.setattr(gpu, "_resources", lambda: None)
    if kind == "lists":
        monkeypatch.setattr(inverted_lists, "_EXACT_UP_TO", 250)
        monkeypatch.setattr(inverted_lists, "_LEAST_READ", 0)
    monkeypatch.setattr("tidemem.state.index.segments._SEGMENT", 256)
    for module in ("gpu", "segments"):
        monkeypatch.setattr(f"tidemem.state.index.{module}.GPU_MAX_K", SMALL_MAX_K)
    monkeypatch.setattr(gpu, "_QUERIES_AT_ONCE", 64)
    monkeypatch.setattr(inverted_lists, "_AT_ONCE", 64)
    return lambda: VectorIndex(DIMENSION, DEVICES.get(kind, kind))


@pytest.fixture
def index(new_index):
    return new_index()


def clustered(count, clusters=40):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(clusters, DIMENSION))
    noisy = centres[np.arange(count) % clusters] + 0.3 * rng.normal(size=(count, DIMENSION))
    return unit(noisy.astype(np.float32))


def filled(index, count):
    vectors = clustered(count)
    for key, vector in enumerate(vectors):
        index.put(str(key), pack(vector))
    return vectors


def churn(index, held, rounds, seed):
    """Yields after each round of puts and removals. Many keys share a vector."""
    rng, pool = np.random.default_rng(seed), clustered(4000)
    for put_share in rounds:
        for key in map(str, rng.integers(4000, size=1500)):
            if rng.random() < put_share:
                held[key] = pool[rng.integers(len(pool))]
                index.put(key, pack(held[key]))
            else:
                held.pop(key, None)
                index.remove(key)
        yield pool[rng.integers(len(pool), size=20)]


def test_an_empty_index_finds_nothing(index):
    vectors = clustered(2)
    assert index.search(vectors, 3) == [[], []]
    index.put("a", pack(vectors[0]))
    assert index.search(vectors[:0], 3) == []
    assert index.search(vectors, 0) == [[], []]
    index.search(vectors, 1)
    index.remove("a")
    index.purge()
    assert index.search(vectors, 3) == [[], []]
    index.put("b", pack(vectors[1]))
    assert [hit.key for hit in index.search(vectors, 3)[0]] == ["b"]


def test_a_small_index_is_exact(index):
    vectors = filled(index, 300)
    (hits,) = index.search(vectors[:1], 5)
    exact = vectors @ vectors[0]
    assert hits == [(str(key), exact[key]) for key in np.argsort(-exact)[:5]]


def test_a_large_index_finds_nearly_all_and_ignores_the_batch(index):
    vectors = filled(index, 5000)
    found = index.search(vectors[:100], 10)
    exact = np.argsort(-(vectors[:100] @ vectors.T))[:, :10]
    agreed = [
        {int(hit.key) for hit in hits} & set(best) for hits, best in zip(found, exact, strict=True)
    ]
    assert np.mean([len(keys) for keys in agreed]) >= 9
    assert index.search(vectors[3:4], 10) == [found[3]]


def test_a_replaced_vector_is_found_only_at_its_new_place(index):
    vectors = filled(index, 100)
    index.search(vectors[:1], 1)
    index.put("0", pack(-vectors[0]))
    (hits,) = index.search(vectors[:1], 100)
    assert [hit.key for hit in hits].index("0") == 99


@pytest.mark.parametrize("removed", [50, 250])  # below and above the share that forces a rebuild
def test_removed_vectors_do_not_starve_a_search(index, removed):
    vectors = filled(index, 300)
    index.search(vectors[:1], 1)
    order = [str(key) for key in np.argsort(-(vectors @ vectors[0]))]
    for key in order[:removed]:
        index.remove(key)
    assert [hit.key for hit in index.search(vectors[:1], 3)[0]] == order[removed : removed + 3]


def test_the_arrays_of_a_search_are_padded_where_hits_run_out(index):
    vectors = filled(index, 4)
    index.search(vectors[:1], 1)
    index.remove("3")
    keys, similarities = index.nearest(vectors[:2], 5)
    assert keys[:, 0].tolist() == ["0", "1"]
    assert [set(row[:3]) for row in keys] == [{"0", "1", "2"}] * 2
    assert keys[:, 3:].tolist() == [[None, None]] * 2
    assert np.array_equal(similarities[:, :3], -np.sort(-vectors[:2] @ vectors[:3].T))
    assert np.isneginf(similarities[:, 3:]).all()


@pytest.mark.slow
def test_hits_stay_true_while_it_grows_and_shrinks(index):
    held, right = {}, []
    for queries in churn(index, held, [1, 1, 1, 1, 0.6, 0.6, *[0] * 12, 1], seed=0):
        found = index.search(queries, 5)
        fifth = np.sort(queries @ np.array(list(held.values())).T)[:, -5]
        for query, hits, least in zip(queries, found, fifth, strict=True):
            assert len({hit.key for hit in hits}) == len(hits)
            assert [hit.similarity for hit in hits] == sorted(
                (held[hit.key] @ query for hit in hits), reverse=True
            )
            assert all(held[key] @ query == similarity for key, similarity in hits)
            right.append(sum(hit.similarity >= least for hit in hits) / 5)
    assert len(index) == len(held)
    assert np.mean(right) >= (0.95 if index.name == "faiss-cpu" else 1)


def copy_of(state, held, index):
    for key in sorted(held):
        index.put(key, pack(held[key]))
    index.restore(msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=IndexState))
    return index


@pytest.mark.slow
def test_a_restored_index_goes_on_as_the_original_does(new_index):
    index, held = new_index(), {}
    for at, queries in enumerate(churn(index, held, [1, 1, 1, 0.7, 0.7], seed=0)):
        if at < 4:  # the last round is still pending
            index.search(queries, 5)
    copy = copy_of(index.state(), held, new_index())
    original, restored = (
        [own.search(queries, 10) for queries in churn(own, {}, [0.5, 1, 0.2], seed=1)]
        for own in (index, copy)
    )
    assert restored == original
    assert copy.state() == index.state()


def test_a_state_from_another_device_is_built_anew(new_index):
    vectors = clustered(4)
    held = {"a": vectors[0], "c": vectors[2], "pending": vectors[3]}
    foreign = IndexState(list(held), ["pending"], ["a", None, "c"], 3, b"its own", "another")
    copy = copy_of(foreign, held, new_index())
    assert [hits[0].key for hits in copy.search(vectors[[0, 2, 3]], 1)] == list(held)
    assert {hit.key for hit in copy.search(vectors[1:2], 4)[0]} == set(held)


def test_an_index_that_is_never_searched_builds_nothing(index):
    filled(index, 300)
    assert index.state().keys == []


def test_after_a_purge_nothing_depends_on_a_removed_vector(new_index):
    states = []
    for secret in -clustered(2):
        (index := new_index()).put("secret", pack(secret))
        vectors = filled(index, 300)
        index.search(vectors[:1], 1)
        index.remove("secret")
        states.append(index.state())
        index.purge()
        states.append(index.state())
        assert len(index.search(vectors[:1], 400)[0]) == 300
    assert states[0] != states[2]
    assert states[1] == states[3]


@only_exact
def test_k_may_pass_what_a_gpu_can_select(index):
    vectors = filled(index, 600)
    found = index.nearest(vectors[:2], 5 * SMALL_MAX_K)
    assert np.array_equal(found.similarities, -np.sort(-vectors[:2] @ vectors.T)[:, :320])


@only_exact
def test_old_versions_of_a_busy_note_hide_nothing_and_are_cleared(index):
    vectors = filled(index, 170)
    index.search(vectors[:1], 1)
    for step in range(1, SMALL_MAX_K + 10):  # too few to wear their segment out
        index.put("busy", pack(unit(vectors[step] / 10 - vectors[0])))
        index.search(vectors[:1], 1)
    index.remove("busy")
    assert index.state().keys.count(None) > SMALL_MAX_K
    assert index.search(-vectors[:1], 1)[0][0].key == str(np.argmin(vectors @ vectors[0]))
    assert None not in index.state().keys


@only_exact
def test_a_search_rebuilds_one_worn_segment_at_most(index):
    vectors = filled(index, 768)
    index.search(vectors[:1], 1)
    for key in range(0, 768, 2):
        index.remove(str(key))
    for left in (256, 128, 0):
        index.search(vectors[1:2], 1)
        assert index.state().keys.count(None) == left


@pytest.mark.parametrize("new_index", ["stand-in"], indirect=True)
def test_a_gpu_index_is_freed_in_its_turn(index, monkeypatch):
    turns = []
    monkeypatch.setattr(
        GpuStandIn, "__del__", lambda _: turns.append(gpu._turn._is_owned()), raising=False
    )
    index.search(filled(index, 2), 1)
    index.remove("0")
    index.purge()
    assert set(turns) == {True}


def scattered(count, dimension):
    return np.random.default_rng(0).normal(size=(count, dimension))


SHAPES = {
    "in clusters": lambda count: clustered(count, clusters=301),
    "with no clusters": lambda count: scattered(count, 64),
    "of an odd dimension": lambda count: scattered(count, 15),
    "in a narrow cone": lambda count: scattered(count, 64) + 3,
    "with many twins": lambda count: scattered(count, 64)[np.arange(count) ** 2 % 3001],
    "of a new kind, after training": lambda count: (
        scattered(count, 64) + 2 * (np.arange(count) > 0.6 * count)[:, None]
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_recall_at_20_is_95_percent_past_the_exact_range_in_any_batch(shape):
    vectors = unit(SHAPES[shape](2 * inverted_lists._EXACT_UP_TO + 2000).astype(np.float32))
    queries, held = vectors[::50], np.delete(vectors, np.s_[::50], axis=0)
    index = VectorIndex(vectors.shape[1], "cpu")
    for key, vector in enumerate(held):
        index.put(str(key), pack(vector))
        if key == 10_000:
            index.nearest(queries[:1], 1)
    found = index.nearest(queries, 20)
    twentieth = np.partition(queries @ held.T, -20)[:, -20, None]
    assert index._store._lists.ntotal == len(held)
    assert np.mean(found.similarities >= twentieth) >= 0.95
    alone = [index.nearest(query[None], 20).keys[0].tolist() for query in queries]
    assert alone == found.keys.tolist()


@pytest.mark.parametrize(
    ("faiss_gpus", "has_cuda", "name"),
    [(1, True, "faiss-gpu"), (0, True, "torch-cuda"), (0, False, "faiss-cpu")],
)
def test_the_best_index_is_chosen(monkeypatch, faiss_gpus, has_cuda, name):
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: faiss_gpus)
    monkeypatch.setattr("tidemem.state.index.vector_index.torch_has_cuda", lambda: has_cuda)
    assert VectorIndex(DIMENSION, best_device()).name == name
