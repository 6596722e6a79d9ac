import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tercet_server.common.masking import masked

# Each is joined here, so that no scanner takes this file for a leak.
RANDOM = "q7Zk2LmX9pRt4VbN8cHs1DfG6jWy3AeU5oKi0TxB"
SECRETS = [
    ("key {} here", "AKIA" + "IOSFODNN7EXAMPLE"),
    ("use {}.", "ghp_" + RANDOM[:36]),
    ("use {}", "glpat-" + RANDOM[:20]),
    ("use {}", "sk-ant-api03-" + RANDOM + "-" + RANDOM),
    ("use {}", "sk-proj-" + RANDOM),
    ("use {}", "sk_live_" + RANDOM),
    ("use {}", "xoxb-" + "1234567890-1234567890-" + RANDOM[:24]),
    ("use {}", "tct_" + RANDOM),
    ("cookie {}", "eyJhbGciOiJIUzI1NiJ9" + ".eyJzdWIiOiIxMjM0NTY3ODkwIn0." + RANDOM),
    ("DEBUG=1\nDB_PASSWORD={}\nPORT=80", "swordfish"),
    ("AWS_SECRET_ACCESS_KEY={}", "wJalrXUtnFEMI/K7MDENG/" + "bPxRfiCYEXAMPLEKEY"),
    ("export SERVICE_TOKEN={}", "abcdefgh"),
    ("password: {}", "hunter2"),
    ('{{"api_key": "{}", "n": 1}}', "two words"),
    ("My password is {}.", "Tr0ub4dor"),
    ("curl -H 'Authorization: Bearer {}' x", RANDOM[:16]),
    ("Authorization: Basic {}", "dXNlcjpwYXNzd29yZA=="),
    ("postgresql://app:{}@db:5432/shop", "p@ss-word"),
    ("https://x.test/?access_token={}&page=2", RANDOM),
    ("-----BEGIN RSA PRIVATE KEY-----{}\n-----END RSA PRIVATE KEY-----", f"\n{RANDOM}\n{RANDOM}=="),
]
ORDINARY = [
    "Order ORD-48213 and 7700 1234 1234 9001 ship on 2024-05-01.",
    "4111 1111 1111 1112 fails the check.",
    "id ORD-4111111111111111, 0.4111111111111111 and 41111111111111110000",
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, 550e8400-e29b-41d4-a716-446655440000",
    "def login(user: str, password: str, api_key: Optional[str] = None):",
    "password = request.form['password']; connect(password=password, token=self.token2)",
    'max_tokens=4096, token = "identifier", next_page_token=CAoQAhgB12345678',
    "PWD=/home/dana/shop API_KEY=${API_KEY} postgres://app:$PASSWORD@db",
    "The password is wrong, and the secret is well-known. Use bearer authentication.",
    "task-0123456789abcdef0123456789 at https://example.com:8443/a@b",
    "密码不对 \ud83d",
]


@pytest.mark.parametrize(("template", "secret"), SECRETS)
def test_a_credential_is_masked_and_the_rest_stays(template, secret):
    text, expected = template.format(secret), template.format("[masked]")
    assert masked(text) == expected
    assert masked(expected) == expected
    assert json.loads(masked(json.dumps({"out": f"first\n{text}"}))) == {"out": f"first\n{expected}"}


@pytest.mark.parametrize(
    "number", ["4111 1111 1111 1111", "5500-0000-0000-0004", "3782 822463 10005", "6011111111111117"]
)
def test_a_card_number_keeps_its_last_digits(number):
    assert masked(f"卡号{number} 12/27, or {number}.") == "卡号{0} 12/27, or {0}.".format(
        f"[masked card ending {number[-4:]}]"
    )


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_untouched(text):
    assert masked(text) == text


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["password", "=", ": ", '"', "é", "密", "\ud83d", "a1", "://", "@", " "])).map("".join))
def test_any_text_can_be_masked(text):
    assert masked(text) == text or "[masked]" in masked(text)
