import re

import numpy as np

from tidemem.state.vectors import id_vector, unit


class WordEncoder:
    """A bag of words: texts are as similar as their words overlap."""

    name = "words"
    dimension = 64

    def __init__(self):
        self.encoded = []

    def encode(self, texts):
        self.encoded += texts
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            for word in re.findall(r"\w+", text.lower()):
                vector += id_vector(word, self.dimension)
        return unit(vectors)
