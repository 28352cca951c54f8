import numpy as np

from tidemem.state.vectors import id_vector, pack, unit, unpack

VECTORS = unit(np.random.default_rng(0).normal(size=(200, 384)).astype(np.float32))


def test_dot_products_are_exact_in_any_batch():
    exact = VECTORS.astype(np.float64) @ VECTORS.astype(np.float64).T
    assert np.array_equal(VECTORS @ VECTORS.T, exact)
    assert np.array_equal(VECTORS @ VECTORS[7], exact[7])


def test_packing_loses_nothing():
    assert np.array_equal(unpack(pack(VECTORS[0])), VECTORS[0])


def test_id_vectors_are_nearly_orthogonal():
    vectors = np.stack([id_vector(f"item{n}", 384) for n in range(50)])
    assert np.abs(vectors @ vectors.T - np.eye(50)).max() < 0.25
