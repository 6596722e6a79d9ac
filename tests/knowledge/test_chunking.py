import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet_server.knowledge.chunking import split
from tercet_server.knowledge.terms import terms


@given(st.text("ab .\n。", min_size=50, max_size=600), st.integers(4, 40))
def test_spans_cover_the_text_and_keep_to_the_limit(text, limit):
    starts = [match.start() for match in re.finditer(r"\S{1,2}", text)]
    spans = split(text, starts, (0, len(text)), limit)
    assert "".join(text[a:b] for a, b in spans) == text
    assert all(sum(a <= start < b for start in starts) <= limit for a, b in spans)
    assert all(first[1] == second[0] for first, second in itertools.pairwise(spans))


def test_a_cut_falls_between_sentences():
    text = "One two three four five six. Seven eight nine ten eleven twelve."
    spans = split(text, [match.start() for match in re.finditer(r"\S+", text)], (0, len(text)), 8)
    assert [text[a:b] for a, b in spans] == ["One two three four five six. ", "Seven eight nine ten eleven twelve."]


def test_identifiers_are_terms_both_whole_and_split():
    assert terms("getUserIDs max_retries") == [*terms("getuserids get user id"), "max_retr", *terms("max retries")]


def test_terms_ignore_case_accents_endings_and_function_words():
    assert terms("The CAFÉ's openings") == terms("cafe opened") == ["caf", "open"]


@pytest.mark.parametrize(
    "forms",
    ["allergy allergic", "Muller Müller Mueller", "доставка доставку", "Haus Häuser", "envío envíos enviar",
     "cheval chevaux", "fattura fatture", "λογαριασμός λογαριασμού", "كتاب الكتاب", "ёлка елки"],
)  # fmt: skip
def test_the_forms_of_a_word_are_one_term_in_the_major_languages(forms):
    assert terms(forms) == terms(forms.split()[0]) * len(forms.split()) != []
