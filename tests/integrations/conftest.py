import contextlib
import os

import pytest

from provider import Provider

# Both frameworks can send traces to their makers.
os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


@pytest.fixture
def scripted(monkeypatch):
    """Starts a scripted model, and points the providers' SDKs at it. No request to it may be invalid."""
    started = []
    with contextlib.ExitStack() as stack:

        def start(script, **options):
            if isinstance(script, list):
                script = (lambda says: lambda _, number: says[min(number, len(says) - 1)])(script)
            provider = stack.enter_context(Provider(script, **options))
            for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE"):
                monkeypatch.setenv(name, f"{provider.url}/v1")
            monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
            monkeypatch.setenv("OPENAI_API_KEY", "scripted")
            monkeypatch.setenv("ANTHROPIC_API_KEY", "scripted")
            started.append(provider)
            return provider

        yield start
    assert [fault for provider in started for fault in provider.faults] == []
