import json

from hypothesis import example, given
from hypothesis import strategies as st

from tercet_server.common import fast_json

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


@given(values)
@example({"id": 2**80, "text": "half \ud83d of a pair", "total": 1e16})
def test_every_value_comes_back_as_it_was(value):
    body = fast_json.dump(value)
    assert repr(fast_json.load(body)) == repr(json.loads(body)) == repr(value)
