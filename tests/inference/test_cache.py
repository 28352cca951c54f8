import numpy as np
import pytest
from fakes import WordEncoder

from tidemem.inference.cache import CachedEncoder
from tidemem.schemas.errors import InputError


def test_a_text_is_encoded_once_across_runs(tmp_path):
    first = CachedEncoder(WordEncoder(), tmp_path).encode(["green tea", "bike", "green tea"])
    encoder = WordEncoder()
    again = CachedEncoder(encoder, tmp_path).encode(["bike", "tent", "green tea"])
    assert encoder.encoded == ["tent"]
    assert np.array_equal(again[[2, 0, 2]], first)
    assert np.array_equal(again, WordEncoder().encode(["bike", "tent", "green tea"]))


def test_encoders_do_not_share_vectors(tmp_path):
    CachedEncoder(WordEncoder(), tmp_path).encode(["tea"])
    other = WordEncoder()
    other.name, other.dimension = "narrow", 8
    assert CachedEncoder(other, tmp_path).encode(["tea"]).shape == (1, 8)


def test_a_damaged_cache_is_named_with_the_cure(tmp_path):
    (tmp_path / "embeddings-v1.sqlite").write_text("not a database, and long enough to tell")
    with pytest.raises(InputError, match="Delete that file"):
        CachedEncoder(WordEncoder(), tmp_path).encode(["tea"])
