"""Long sessions on a real model server, which speaks all three formats, with a window of 1,024 tokens."""

import shutil

import openai
import pytest

import rules
import talk
from llama import LlamaServer
from provider import creator
from servers import Proxy

WINDOW = 1024
PROMPT = talk.system("You are a terse assistant.")
# Prose, code, a log and figures, for each of which the model's vocabulary stands in another ratio to o200k_base.
TOPICS = [
    "The night shift reported that the conveyor in hall {n} stopped twice and that nobody could find the cause.",
    "def retry_{n}(job):\n    for attempt in range(3):\n        if job.run(attempt * 2):\n            return True",
    "Our customer asked whether the parcel can be left with a neighbour if nobody is at home on that day.",
    "2027-01-04 09:{n:02d}:17 job 4821{n} on host-7 failed in 5312 ms",
    "Invoice INV-2027-{n:04d} came to 18,254.90 euros, of which 2,914.65 is tax.",
]
FIGURES = talk.user(" ".join(str(7919 * n**3) for n in range(30, 50)) + "\nAnswer in a word: is that clear?")


def question(n):
    return talk.user(f"{TOPICS[n % len(TOPICS)].format(n=n)}\nAnswer in a word: is that clear?")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed (conda-forge has it as llama.cpp), so no real model server was met")
    with LlamaServer(tmp_path_factory.mktemp("llama"), WINDOW) as running:
        yield running


def ask(session, llama, new, **options):
    """One streamed call. Gives its context, and the server's count of that."""
    create, events = creator(session.format, llama), []
    sampling = {"extra_body": {"temperature": 0, "stop": ["\n", "."], "stop_sequences": ["\n", "."]}}
    options |= {"model": "smollm2", "max_output": 40, "on_event": events.append}
    done = session.call(lambda **request: create(**request, **sampling), new, **options)
    assert len(events) > 1
    assert rules.text(session.messages()[-1]).strip()
    usage = done.reply["usage"]
    return done.context, usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)


@pytest.mark.parametrize(("format", "turns"), [("openai", 18), ("responses", 4), ("anthropic", 4)])
def test_a_streamed_session_fits_and_is_never_undercounted(memory, llama, format, turns):
    session = memory.session("chat", format=format)
    ask(session, llama, [PROMPT, question(0)], window=WINDOW)  # Its usage calibrates the count.
    for new in [*map(question, range(1, turns)), FIGURES]:
        context, counted = ask(session, llama, [new], window=WINDOW)
        assert counted <= context.tokens <= 1.3 * counted
        assert context.report.window_source == "request"  # The server never refused one.
    assert ("tercet-summary" in context.request_json) == (turns > 4)


def test_a_real_overflow_teaches_the_window(memory, llama):
    session = memory.session("chat")
    session.append([PROMPT, *(m for n in range(40) for m in (question(n), talk.assistant("Yes.")))])
    context, counted = ask(session, llama, [question(40)], window=8192)
    assert (context.report.window, context.report.window_source) == (WINDOW, "provider")
    assert counted <= context.tokens


def test_the_proxy_keeps_a_growing_history_within_the_window(llama, tmp_path):
    history = [PROMPT, *(m for n in range(30) for m in (question(n), talk.assistant("Yes.")))]
    options = {"model": "smollm2", "max_tokens": 8, "temperature": 0, "stream": True}
    with Proxy(tmp_path, llama.url) as proxy, openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused") as sdk:
        for n in range(30, 36):
            history.append(question(n))
            *chunks, last = sdk.chat.completions.create(
                messages=history, stream_options={"include_usage": True}, **options
            )
            history.append(talk.assistant("".join(chunk.choices[0].delta.content or "" for chunk in chunks)))
            assert history[-1]["content"]
            assert last.usage.prompt_tokens < WINDOW
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        creator("openai", llama)(messages=history, **options)
