from tidemem.state.shared.keywords import Keywords, words_of


def test_words_are_folded_distinct_and_capped():
    assert words_of("Crème CRÈME, a no_5 50ml") == ["crème", "no", "50ml"]
    assert len(words_of(" ".join(f"word{n}" for n in range(40)))) == 16


def test_a_word_that_no_note_has_any_more_is_let_go():
    keywords = Keywords()
    keywords.put(0, 1 << 40, "secret tea")
    keywords.put(1, 2 << 40, "green tea")
    keywords.put(0, 1 << 40, "")
    words = keywords.words(2)
    assert words.items_with.size[keywords.listed().index("tea")] == 1
    assert not words.of_item[0].any()
    assert "secret" not in keywords.listed()
