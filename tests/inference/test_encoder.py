import os

import numpy as np
import pytest

from tidemem.inference.encoder import SentenceEncoder
from tidemem.schemas.errors import InputError
from tidemem.schemas.settings import DEFAULT_ENCODER

pytestmark = pytest.mark.slow

MODEL = os.environ.get("TIDEMEM_TEST_ENCODER", DEFAULT_ENCODER)
TEXTS = ["moisturising shampoo", "hair conditioner", "socket wrench set"]


def test_minilm_knows_what_belongs_together():
    encoder = SentenceEncoder(MODEL)
    shampoo, conditioner, wrench = encoder.encode(TEXTS)
    assert encoder.dimension == 384
    assert shampoo @ shampoo == pytest.approx(1, abs=0.001)
    assert shampoo @ conditioner > 0.5 > 0.2 > shampoo @ wrench


def test_a_folder_with_no_model_fails_with_the_cure(tmp_path):
    with pytest.raises(InputError, match=r"cannot load the encoder.*--encoder"):
        SentenceEncoder(str(tmp_path)).encode(["tea"])


@pytest.mark.gpu
def test_cuda_is_chosen_and_agrees_with_the_cpu():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    chosen = SentenceEncoder(MODEL)
    difference = chosen.encode(TEXTS) - SentenceEncoder(MODEL, "cpu").encode(TEXTS)
    assert chosen.device == "cuda"
    assert np.abs(difference).max() <= 2**-11
