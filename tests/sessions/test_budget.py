import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import rules
import talk
from servers import Server
from tercet import InvalidInput, Policy

pytestmark = pytest.mark.setups("embedded")
HELLO = [talk.user("Hello.")]


@pytest.mark.parametrize(
    ("options", "source", "window", "limit", "trigger"),
    [
        ({"model": "claude-sonnet-4-5"}, "table", 200_000, 167_000, 140_000),
        ({"model": "gpt-4o"}, "table", 128_000, 98_616, 89_600),
        ({"model": "openai/gpt-4o", "max_output": 1000}, "table", 128_000, 114_000, 89_600),
        ({"model": "claude-sonnet-4-5[1m]"}, "suffix", 1_000_000, 967_000, 700_000),
        ({"model": "claude-sonnet-4-5[1m]", "window": 12_800}, "request", 12_800, 8940, 8940),
        ({"model": "in-house", "budget": 5000}, "budget", 5000, 5000, 5000),
    ],
)
def test_the_limit_follows_from_the_model(memory, options, source, window, limit, trigger):
    context = memory.session("worker").assemble(HELLO, **options)
    report = context.report
    assert (report.window_source, report.window, report.limit, report.trigger) == (source, window, limit, trigger)
    assert context.request["model"] == options["model"].removesuffix("[1m]")


@pytest.mark.parametrize(
    "options", [{"model": "in-house"}, {}, {"budget": 0}, {"model": "gpt-4o", "max_output": 127_000}]
)
def test_a_budget_is_never_guessed(memory, options):
    session = memory.session("worker")
    with pytest.raises(InvalidInput, match=r"window|budget"):
        session.assemble(HELLO, **options)
    assert session.messages() == []


def test_a_change_of_model_budgets_again_at_once(memory):
    session = memory.session("worker")
    assert talk.work(session, 10, words=1500, model="gpt-4o")[-1].tokens > 15_000
    small = session.assemble(model="gpt-4")
    assert small.tokens <= small.report.limit < 8192


def test_a_policy_moves_the_trigger(memory):
    session = memory.session("worker", policy=Policy(trigger=0.5))
    assert max(context.tokens for context in talk.work(session, 30, budget=8000)) <= 4000


@pytest.mark.parametrize("format", talk.FORMATS)
def test_everything_sent_is_counted(memory, format):
    session = memory.session("worker", format=format)
    base = session.assemble(HELLO, budget=50_000).tokens
    called = session.assemble(talk.round(format, 1, "ok", arguments={"text": talk.prose(1000)}))
    assert called.tokens > base + 1000
    assert called.report.by_tool["fetch"] > 1000
    block = {"type": "hologram", "frames": talk.prose(500)}
    strange = session.assemble([talk.user([block])])
    assert strange.messages[-1]["content"] == [block]
    assert strange.tokens > called.tokens + 500
    assert sum(strange.report.by_zone.values()) == strange.tokens - 3


@pytest.mark.parametrize("format", talk.FORMATS)
def test_the_system_prompt_and_eighty_tools_are_budgeted_with_the_history(memory, format):
    session = memory.session("worker", format=format)
    assert 7000 < talk.work(session, 22, budget=8000)[-1].tokens <= 8000
    context = session.assemble([talk.system(talk.prose(800))], tools=[talk.tool(f"tool_{i}") for i in range(80)])
    assert len(context.tools) == 80
    assert rules.tokens(context.request) <= context.tokens <= 8000


@pytest.mark.parametrize(
    ("format", "model", "tokens"),
    [("openai", "gpt-4o", 765), ("responses", "gpt-5.5", 1229), ("anthropic", "claude-opus-4-5", 1369)],
)
def test_an_image_costs_what_the_provider_says(memory, format, model, tokens):
    context = memory.session("worker", format=format).assemble(
        [talk.user([talk.image(format, 1024, 1024)])], model=model
    )
    assert context.tokens / context.report.factor == pytest.approx(tokens + 7, abs=1)
    assert context.report.estimated


def test_the_providers_limit_on_images_binds(memory):
    session = memory.session("worker", format="anthropic")
    for n in range(13):
        context = session.assemble(talk.round("anthropic", n, [talk.image("anthropic")] * 10), model="claude-opus-4-5")
        assert 10 <= context.request_json.count('"type":"image"') <= 100
    context = session.assemble(talk.round("anthropic", 20, [talk.image("anthropic", 9000, 10)]))
    assert "The image is not shown" in rules.text(context.messages[-1])


def test_usage_calibrates_the_count_and_is_never_summed(memory):
    session = memory.session("worker", format="anthropic")
    context = session.assemble([talk.user(talk.prose(2000))], model="claude-opus-4-7")
    assert (context.report.factor, context.report.estimated) == (1.8, True)
    for n in range(12):
        true = int(context.tokens / context.report.factor * 1.4)
        usage = {"input_tokens": 10, "cache_creation_input_tokens": None, "cache_read_input_tokens": true - 10}
        context = session.assemble(talk.round("anthropic", n, "ok"), usage=usage)
    assert context.report.factor == pytest.approx(1.4 * 1.05, abs=0.01)


def test_the_usage_in_an_appended_reply_raises_the_count_at_once(memory):
    session = memory.session("worker")
    first = session.assemble([talk.user(talk.prose(1000))], model="gpt-4o")
    assert not first.report.estimated
    session.append([{"choices": [{"message": talk.assistant("Yes.")}], "usage": {"prompt_tokens": 2 * first.tokens}}])
    assert session.assemble(HELLO).report.factor == pytest.approx(2 * 1.05, abs=0.01)


def test_the_server_can_know_a_models_window_and_tokenizer(tmp_path):
    letters = Tokenizer(models.BPE({letter: i for i, letter in enumerate("abcdefghijklmnopqrstuvwxyz")}, []))
    letters.pre_tokenizer = pre_tokenizers.Whitespace()
    letters.save(str(tmp_path / "tokenizer.json"))
    flags = ["--window", "in-house=32000", "--tokenizer", f"in-house={tmp_path / 'tokenizer.json'}"]
    with Server(tmp_path, *flags) as server:
        report = server.operator().session("worker").assemble([talk.user("letters " * 100)], model="in-house").report
    assert (report.window, report.window_source, report.tokens, report.estimated) == (32_000, "server", 707, False)


def test_a_million_spaces_are_counted(memory):
    context = memory.session("worker").assemble([talk.user("a" + " " * 1_000_000 + "b")], budget=2000)
    assert context.tokens <= 2000
