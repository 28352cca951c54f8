"""The words of a text, cut so that two texts can be seen to speak of the same thing."""

import re

_LETTERS = 4  # "camp", "camping" and "campers" are one word
# Thai, kana and Han are written without spaces, so each two characters count as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_PAIRS = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_WORDS = re.compile(rf"[^\W\d_{_UNSPACED}]{{3,}}")
# Words that any note may use, and those that prompts put around the data.
_COMMONPLACE = """about adds after also and are bought but buys chose chosen dislikes for from goes
    had has have item items its like likes low more not owners part rated review that the their
    then they this user users wants was what which while who with your"""
_UNTELLING = frozenset(_COMMONPLACE.split())


def stems(text: str) -> frozenset[str]:
    words = set(_WORDS.findall(text.casefold())) - _UNTELLING
    return frozenset(
        [*(word.removesuffix("s")[:_LETTERS] for word in words), *_PAIRS.findall(text)]
    )
