"""What differs by model or host. The real SDK sends each request to a local server that enforces the rule."""

import functools
import json
import os
import subprocess
import sys

import anthropic
import litellm
import openai
import pytest
from langchain_core.exceptions import ContextOverflowError

import rules
import talk
from provider import Provider, Refusal, Say, creator, reply

GO = [talk.system("Be brief."), talk.user("Audit the ledger.")]
HOUR = {"type": "ephemeral", "ttl": "1h"}


def fetching(request, number):
    return Say("", [("fetch", {"page": number})])


def markers(value):
    if isinstance(value, dict):
        return [found for key, item in value.items() for found in ([item] if key == "cache_control" else markers(item))]
    return [found for item in value for found in markers(item)] if isinstance(value, list) else []


def work(session, create, rounds, first=GO, **options):
    new, contexts = first, []
    for n in range(1, rounds + 1):
        contexts.append(session.call(create, new, **options).context)
        new = talk.results(session.format, (f"call_{n}_0", talk.prose(300, n)))
    return contexts


def test_claude_is_cached_through_chat_completions(memory):
    with Provider(fetching) as provider:
        options = {"model": "anthropic/claude-sonnet-4.5", "budget": 3000}
        contexts = work(memory.session("worker"), creator("openai", provider), 12, **options)
    assert "compaction" in [context.report.rewrite for context in contexts]
    for context, request in zip(contexts, provider.requests, strict=True):
        assert "cache_control" not in request
        assert all(markers(request["messages"][place]) == [{"type": "ephemeral"}] for place in (0, 1, -1))
        assert memory.replay(context.id).request_json == context.request_json


@pytest.mark.filterwarnings("ignore::UserWarning:pydantic")  # about litellm's own types
def test_claude_is_cached_through_litellm_and_its_messages_stay_strings(memory):
    def script(request, number):
        whole = reply("anthropic", fetching(request, number), request, number + 1)
        return Say(whole=whole | {"content": whole["content"][1:]})  # with no thinking

    with Provider(script) as provider:
        create = functools.partial(litellm.completion, api_base=provider.url, api_key="unused")
        contexts = work(memory.session("worker"), create, 3, model="claude-sonnet-4-5", tools=[talk.tool("fetch")])
    assert all(isinstance(contexts[-1].messages[place]["content"], str) for place in (0, 1, -1))
    for request in provider.requests:
        assert all(map(markers, (request["system"], request["messages"][0], request["messages"][-1])))


def test_claude_behind_a_gateway_gets_one_system_message_and_the_user_last(memory):
    def script(request, _):
        roles = [message["role"] for message in request["messages"]]
        if roles.count("system") > 1 or roles[-1] != "user":
            raise Refusal("The conversation must end with a user message.")
        return Say("Done.")

    session = memory.session("worker")
    with Provider(script) as provider:
        session.call(creator("openai", provider), GO, model="anthropic/claude-opus-5", instructions="Answer in JSON.")
        session.call(creator("openai", provider))
    assert "Answer in JSON." in rules.text(provider.requests[0]["messages"][-1])


@pytest.mark.parametrize("format", ["openai", "anthropic"])
@pytest.mark.parametrize("place", ["system", "tool", "later"])
def test_a_callers_cache_lifetime_is_kept(memory, format, place):
    marked = [{"type": "text", "text": "Be brief.", "cache_control": HOUR}]
    session, tools = memory.session("worker", format=format), [talk.tool("fetch")]
    tools[0] |= {"cache_control": HOUR} if place == "tool" else {}
    session.assemble([talk.system(marked if place == "system" else "Hi"), GO[1]], model="claude-opus-5", tools=tools)
    with Provider(fetching) as provider:
        contexts = work(session, creator(format, provider), 3, [talk.user(marked if place == "later" else "Go.")])
    assert [markers(request) for request in provider.requests] == [[HOUR] * 3] * 3
    assert [context.report.rewrite for context in contexts[1:]] == ["", ""]


@pytest.mark.parametrize("model", ["anthropic.claude-opus-4-1-20250805-v1:0", "us.anthropic.claude-opus-5"])
def test_bedrocks_client_is_accepted_and_cached(memory, model):
    with Provider(fetching) as provider:
        keys = {"aws_access_key": "unused", "aws_secret_key": "unused", "aws_region": "us-east-1"}
        sdk = anthropic.AnthropicBedrock(base_url=provider.url, max_retries=0, **keys)
        work(memory.session("worker", format="anthropic"), sdk.messages.create, 4, model=model, window=200_000)
    assert provider.faults == []
    assert all("anthropic_version" in request and markers(request["messages"][-1]) for request in provider.requests)


@pytest.mark.parametrize("max_output", [None, 500])
def test_an_azure_deployment_of_a_reasoning_model_is_accepted(memory, max_output):
    def script(request, _):
        if "max_tokens" in request:
            raise Refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return Say("Done.")

    with Provider(script) as provider:
        sdk = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="unused", api_version="2024-10-21")
        options = {"model": "prod-reasoner", "window": 200_000, "max_output": max_output}
        memory.session("worker").call(sdk.chat.completions.create, GO, **options)
    assert provider.requests[0].get("max_completion_tokens") == max_output


@pytest.mark.parametrize(("format", "model"), [("openai", "groq/openai/gpt-oss-120b"), ("responses", "gpt-5.6")])
def test_no_output_limit_is_sent_unless_one_is_asked_for(memory, format, model):
    with Provider(lambda *_: Say("Done.")) as provider:
        report = memory.session("worker", format=format).call(creator(format, provider), GO, model=model).context.report
    assert not [key for key in provider.requests[0] if key.startswith("max_")]
    assert (report.max_output, report.limit < report.window - 20_000) == (0, True)


def test_an_output_limit_that_a_small_server_has_no_room_for_is_lowered(memory):
    def script(request, _):
        if request["max_tokens"] + rules.tokens(request) > 4096:
            raise Refusal("'max_tokens' is too large: 8000. This model's maximum context length is 4096 tokens")
        return Say("Done.")

    with Provider(script) as provider:
        memory.session("worker").call(creator("openai", provider), GO, model="qwen3", budget=1000, max_output=8000)
    assert provider.requests[0]["max_tokens"] == 2048


@pytest.mark.parametrize(
    ("model", "listed_as"),
    [
        ("mistral-large-latest", "mistral/mistral-large-latest"),
        ("qwen3-next-80b-a3b-instruct", "dashscope/qwen3-next-80b-a3b-instruct"),
        ("Qwen/Qwen3-Next-80B-A3B-Instruct", "dashscope/qwen3-next-80b-a3b-instruct"),
        ("ft:gpt-4o-mini-2024-07-18:acme::9AbC", "gpt-4o-mini-2024-07-18"),
        ("azure/mistral-large-latest", "azure/mistral-large-latest"),
    ],
)
def test_a_window_is_the_makers_own_unless_a_host_is_named(memory, model, listed_as):
    report = memory.session("worker").assemble(GO, model=model).report
    assert report.window == litellm.model_cost[listed_as]["max_input_tokens"]


OVERFLOWS = {
    "Bedrock": ("Input is too long for requested model.", False),
    "xAI": ("This model's maximum prompt length is 4096 but the request contains {n} tokens.", True),
    "SGLang": ("The input ({n} tokens) is longer than the model's context length (4096 tokens).", True),
    "vLLM": ("The decoder prompt (length {n}) is longer than the maximum model length of 4096.", True),
    "newer vLLM": ("You passed 4097 input tokens. However, the model's context length is only 4096 tokens", True),
    "LM Studio": ("The number of tokens to keep from the initial prompt is greater than the context length.", False),
    "Ollama": ("prompt too long; exceeded max context length by 100 tokens", False),
    "Kimi": ("Invalid request: Your request exceeded model token limit: 4096 (requested: {n})", True),
    "Groq": ("Please reduce the length of the messages or completion.", False),
    "Mistral": ("Prompt contains {n} tokens and 0 draft tokens, too large for model with 4096 maximum context", True),
    "Cerebras": ("Current length is {n} while limit is 4096", True),
}


@pytest.mark.parametrize("host", OVERFLOWS)
def test_each_hosts_overflow_is_recovered_from(memory, host):
    wording, names_the_window = OVERFLOWS[host]

    def script(request, _):
        if rules.tokens(request) > 4096:
            raise Refusal(wording.format(n=rules.tokens(request)))
        return Say("Done.")

    session = memory.session("worker")
    session.append([*GO, *(message for n in range(16) for message in talk.round("openai", n, talk.prose(300, n)))])
    with Provider(script) as provider:
        report = session.call(creator("openai", provider), model="in-house", window=32_000).context.report
    assert (report.window_source, report.window == 4096) == ("provider", names_the_window)


@pytest.mark.parametrize("error", [litellm.ContextWindowExceededError("No", "m", "p"), ContextOverflowError("No")])
def test_a_frameworks_overflow_is_known_by_its_class(memory, error):
    def create(**request):
        if rules.tokens(request) > 4096:
            raise error
        return talk.assistant("Done.")

    session = memory.session("worker")
    talk.work(session, 16, budget=20_000)
    assert session.call(create).context.report.window_source == "provider"


@pytest.mark.parametrize(
    "message",
    [
        "ThrottlingException: Too many tokens, please wait before trying again.",
        "Request too large for model `llama-3.3-70b` on tokens per minute (TPM): Limit 6000, Requested 9000",
    ],
)
def test_a_rate_limit_is_no_overflow(memory, message):
    def script(*_):
        raise Refusal(message, status=429)

    session = memory.session("worker")
    with Provider(script) as provider, pytest.raises(openai.RateLimitError):
        session.call(creator("openai", provider), GO, model="gpt-4o")
    assert session.assemble().report.window_source == "table"


def test_a_chat_templates_fixed_text_does_not_skew_the_count(memory):
    def script(request, number):
        usage = {"prompt_tokens": rules.tokens(request) + 26}
        return Say(whole={"choices": [{"message": talk.assistant("Hello.")}], "usage": usage})

    session = memory.session("chat")
    with Provider(script) as provider:
        for text in ("Hi there", "How are you?", talk.prose(2000), "Thanks"):
            context = session.call(
                creator("openai", provider), [talk.user(text)], model="llama-3.3", budget=9000
            ).context
            assert context.report.factor <= 1.25
            assert text == "Hi there" or context.tokens >= rules.tokens(context.request) + 26


@pytest.mark.parametrize("format", ["anthropic", "responses"])
def test_usage_that_adds_up_a_hosted_tools_passes_is_ignored(memory, format):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    usage = {"input_tokens": 2900, "output_tokens": 9}
    whole = {
        "anthropic": {"content": [search, found], "stop_reason": "end_turn", "usage": usage},
        "responses": {"object": "response", "output": [{"type": "web_search_call", "id": "ws_1"}], "usage": usage},
    }[format]
    session = memory.session("worker", format=format)
    with Provider(lambda *_: Say(whole=whole)) as provider:
        done = session.call(creator(format, provider), [talk.user(talk.prose(900))], model="any", budget=9000)
    summed = usage | {"server_tool_use": {"web_search_requests": 2}}
    factors = [session.assemble([talk.user("More.")], usage=given).report.factor for given in (None, summed)]
    assert factors == [done.context.report.factor] * 2


def test_the_model_stays_when_only_the_budget_changes(memory):
    session = memory.session("worker")
    session.assemble(GO, model="gpt-4o", max_output=300)
    with Provider(lambda *_: Say("Done.")) as provider:
        report = session.call(creator("openai", provider), budget=2000).context.report
    assert (provider.requests[0]["model"], report.max_output, report.limit, report.rewrite) == ("gpt-4o", 300, 2000, "")


@pytest.mark.parametrize("given", [{}, {"TIKTOKEN_CACHE_DIR": "mine"}])
def test_a_local_server_leaves_the_programs_environment_alone(tmp_path, given):
    program = (
        "import json, os, tercet; before = dict(os.environ)\n"
        "tercet.local('data', lazy_model=True).session('s').assemble([{'role': 'user', 'content': 'Hi'}], budget=99)\n"
        "print(json.dumps(sorted({name for name, _ in before.items() ^ os.environ.items()})))"
    )
    environment = {name: value for name, value in os.environ.items() if name != "TIKTOKEN_CACHE_DIR"} | given
    done = subprocess.run([sys.executable, "-c", program], env=environment, cwd=tmp_path, capture_output=True)
    assert json.loads(done.stdout or "null") == [], done.stderr
