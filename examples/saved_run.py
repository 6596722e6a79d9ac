"""Prints a made-up run of a coding agent as JSON, for `tercet try`, `tercet compare` and the README's example."""

import json

SERVICES = ["auth", "cart", "search", "billing", "email", "stock", "reviews", "shipping"] * 5


def step(number: int, command: str, output: str) -> list[dict]:
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": output},
    ]


def test_output(folder: str, fails: bool) -> str:
    lines = [f"{folder}/test_api.py::test_case_{n} PASSED" for n in range(80)]
    failure = ["FAILED tests/billing/test_tax.py::test_rounding - AssertionError: 19.99 != 20.00", "Exit code: 1"]
    return "\n".join(lines + failure if fails else lines)


messages = [{"role": "user", "content": "The nightly build is red. Find out why."}]
for number, service in enumerate(SERVICES):
    folder = f"tests/{service}" if number < 8 else f"tests/{service}_v{number // 8 + 1}"
    messages += step(number, f"pytest -v {folder}", test_output(folder, fails=number == 3))
    if number == 10:
        messages.append({"role": "user", "content": "Do not edit anything under vendor/."})
messages.append({"role": "user", "content": "Now fix it."})
messages += step(40, "cat tests/billing/test_tax.py", "def test_rounding():\n    assert total(19.995) == 20.00")

print(json.dumps(messages, indent=1))
