"""The words by which a text is found: stemmed, with identifiers whole and split, and CJK as characters and pairs."""

import functools
import unicodedata
from collections.abc import Iterable

import regex
import tantivy

_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"  # scripts without spaces
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_CJK}]]"
_RUNS = regex.compile(rf"([{_CJK}]+)|({_LETTER}+(?:(?:_+|[.\-]){_LETTER}+)*)", regex.V1)
_PARTS = regex.compile(r"\p{Lu}+s?(?!\p{Ll})|\p{Lu}?[\p{Ll}\p{Lo}\p{Lm}\p{M}]+|\p{N}+")
_CLITICS = regex.compile(r"(?<=\p{L})['’](?:s|t|d|m|re|ve|ll)\b")

_OPENING_TERMS = 8
_CACHED_WORDS, _CACHED_LENGTH = 50_000, 60
_FUNCTION_WORDS = """
a an the this that these those some any each such i me my we us our you your he him his she her it its they them
their am is are was were be been being do does did doing don doesn didn isn aren wasn have has had having will would
shall should can could might must and or but nor so if then than as because while of in on at to for from by with
about into onto what which who whom whose when where why how there here not no very too just also
der das dem ein eine einen und ist sind ich wie wer wann wo mit von zu für auf im nicht
el la los las una de del que qué en es por para como cómo se le les des du un une et est je vous qui dans pour il di che
"""
# A short query does not show its language, so every word passes through all of these stemmers. That joins a few words
# that differ, such as "care" and "car", which the vectors still tell apart.
_LANGUAGES = ("english", "german", "spanish", "french", "italian", "russian", "greek", "arabic")


def _analyzer() -> tantivy.TextAnalyzer:
    builder = (
        tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.whitespace())
        .filter(tantivy.Filter.remove_long(200))
        .filter(tantivy.Filter.custom_stopword(_FUNCTION_WORDS.split()))
        .filter(tantivy.Filter.stopword("russian"))
        .filter(tantivy.Filter.ascii_fold())
    )
    for language in _LANGUAGES:
        builder = builder.filter(tantivy.Filter.stemmer(language)).filter(tantivy.Filter.ascii_fold())
    return builder.build()


_STEMS = _analyzer()


def terms(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", _CLITICS.sub("", text) if "'" in text or "’" in text else text)
    found: list[str] = []
    for run, word in _RUNS.findall(text):
        if run:
            found += _stems(run[at:end] for at in range(len(run)) for end in (at + 1, at + 2) if end <= len(run))
        else:
            found += _cached_word(word) if len(word) <= _CACHED_LENGTH else _of_word(word)
    return found


def forget_words() -> None:
    """After an erasure, so that its words do not linger in memory."""
    _cached_word.cache_clear()


def _of_word(word: str) -> tuple[str, ...]:
    parts = [] if word.isalpha() and word[1:].islower() else _PARTS.findall(word)
    return _stems([word, *parts] if len(parts) > 1 else [word])


_cached_word = functools.lru_cache(maxsize=_CACHED_WORDS)(_of_word)  # The stemmers are slow, and most words return.


def _stems(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, _STEMS.analyze(" ".join(words).casefold().replace("ё", "е"))))


def passage_terms(text: str) -> str:
    """The opening terms count twice, because a title, a signature or a first sentence says what the rest is about."""
    found = terms(text)
    return " ".join(found + found[:_OPENING_TERMS])
