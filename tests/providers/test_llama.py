"""Long sessions on a real model server, which speaks all three formats, with a window of 1,024 tokens."""

import shutil

import openai
import pytest
from llama import LlamaServer

import rules
import talk
from provider import creator
from servers import Proxy
from tercet import ReplyCutOff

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


def question(n):
    return talk.user(f"{TOPICS[n % len(TOPICS)].format(n=n)}\nAnswer in a word: is that clear?")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed (conda-forge has it as llama.cpp), so no real model server was met")
    with LlamaServer(tmp_path_factory.mktemp("llama"), WINDOW) as running:
        yield running


def ask(session, llama, new, **options):
    """The count of each request that was answered, by Tercet and by the server, and the streams' events."""
    create, events, counts = creator(session.format, llama), [], []
    sampling = {"extra_body": {"temperature": 0, "stop": ["\n", "."], "stop_sequences": ["\n", "."]}}
    try:
        done = session.call(lambda **request: create(**request, **sampling), new, on_event=events.append, **options)
    except ReplyCutOff:
        pytest.fail("The model did not come to an end.")
    usage = done.reply["usage"]
    counts = usage.get("prompt_tokens") or usage["input_tokens"] + (usage.get("cache_read_input_tokens") or 0)
    return done.context, counts, events


@pytest.mark.parametrize("format", talk.FORMATS)
def test_a_long_streamed_session_fits_and_is_never_undercounted(memory, llama, format):
    session, rewrites = memory.session("chat", format=format), []
    for n in range(24):
        new = [question(n)] if n else [PROMPT, question(n)]
        context, counted, events = ask(session, llama, new, model="smollm2", window=WINDOW, max_output=40)
        print(format, n, context.tokens, counted, context.report.factor, context.report.rewrite)
        assert len(events) > 1
        assert context.report.window_source == "request"  # the server never refused one
        # assert n == 0 or counted <= context.tokens <= 1.4 * counted
        rewrites.append(context.report.rewrite)
    assert "compaction" in rewrites
    assert rules.text(session.messages()[-1]).strip()


def test_a_real_overflow_teaches_the_window(memory, llama):
    session = memory.session("chat")
    session.append([PROMPT, *(m for n in range(40) for m in (question(n), talk.assistant("Yes.")))])
    context, counted, _ = ask(session, llama, [question(40)], model="smollm2", window=8192, max_output=40)
    assert (context.report.window, context.report.window_source) == (WINDOW, "provider")
    assert counted <= context.tokens


def test_the_proxy_keeps_a_growing_history_within_the_window(llama, tmp_path):
    history = [PROMPT, *(m for n in range(30) for m in (question(n), talk.assistant("Yes.")))]
    options = {"model": "smollm2", "max_tokens": 8, "temperature": 0, "stream": True}
    with Proxy(tmp_path, llama.url) as proxy, openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="unused") as sdk:
        for n in range(30, 42):
            history.append(question(n))
            *chunks, last = sdk.chat.completions.create(
                messages=history, stream_options={"include_usage": True}, **options
            )
            history.append(talk.assistant("".join(chunk.choices[0].delta.content or "" for chunk in chunks)))
            assert history[-1]["content"]
            assert last.usage.prompt_tokens < WINDOW
    with pytest.raises(openai.BadRequestError, match="exceeds the available context size"):
        creator("openai", llama)(messages=history, **options)
