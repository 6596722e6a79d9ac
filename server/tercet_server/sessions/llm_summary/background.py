"""Has the server's own LLM write summaries, ahead of need and off the turn's path, so that no turn waits for it."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tercet.errors import TercetError
from tercet_server.access.caller import Caller
from tercet_server.common.delimit import delimited
from tercet_server.common.masking import masked
from tercet_server.context.compaction.offload import shorten
from tercet_server.context.summary.state import LLMSummary
from tercet_server.context.tokens import token_counter
from tercet_server.formats import format_for
from tercet_server.formats.model_table import find_model
from tercet_server.formats.parts import Kind
from tercet_server.models.llm import LLM
from tercet_server.sessions import log
from tercet_server.sessions.dependencies import Dependencies
from tercet_server.sessions.llm_summary.prompt import grounded, instructions_for, is_nearly_full
from tercet_server.sessions.llm_summary.store import read_llm_summary, store_llm_summary
from tercet_server.sessions.records import ContextRecord
from tercet_server.sessions.scopes import reader_of
from tercet_server.sessions.store import Session

logger = logging.getLogger(__name__)

_ROLE = "You are given the earlier summary of a conversation of yours, and the transcript since then. "
_BREAKER_FAILURES, _BREAKER_SECONDS = 3, 300
_DEFAULT_WINDOW, _LARGEST_BATCH = 16_000, 50_000


class LLMSummarizer:
    def __init__(self, dependencies: Dependencies, llm: LLM) -> None:
        self._database, self._tasks, self._llm = dependencies.database, dependencies.tasks, llm
        window = find_model(llm.name, 0, dependencies.settings.windows).window or _DEFAULT_WINDOW
        # The rest of its window is for the earlier summary, the answer and any undercount.
        self._batch_tokens = min(window // 3, _LARGEST_BATCH)
        self._workers = ThreadPoolExecutor(4, "summarizer")
        self._guard = threading.Lock()
        self._busy: set[str] = set()
        self._failures, self._failed_at = 0, 0.0

    def after_turn(self, caller: Caller, session: Session, before: ContextRecord | None, after: ContextRecord) -> None:
        """Starts on a summary when a context first comes close to its compaction."""
        if not is_nearly_full(after) or (before and before.base == after.base and is_nearly_full(before)):
            return
        brief = self._tasks.brief(caller, session.task_id, reader_of(session)) if session.task_id else None
        prompt = instructions_for(after, brief.summary_instructions if brief else "", self._batch_tokens // 3)
        with self._guard:
            broken = self._failures >= _BREAKER_FAILURES and time.monotonic() - self._failed_at < _BREAKER_SECONDS
            if broken or session.id in self._busy:
                return
            self._busy.add(session.id)
        self._workers.submit(self._run, session, after, _ROLE + prompt)

    def close(self) -> None:
        self._workers.shutdown(wait=False, cancel_futures=True)

    def _run(self, session: Session, context: ContextRecord, instructions: str) -> None:
        try:
            earlier = replace(read_llm_summary(self._database, session), written_at=context.number)
            store_llm_summary(
                self._database, session, self._brought_up_to_date(session, earlier, context, instructions)
            )
        except TercetError as error:
            logger.warning("The summary for %s was not stored: %s", session.id, error)
        finally:
            with self._guard:
                self._busy.discard(session.id)

    def _brought_up_to_date(
        self, session: Session, earlier: LLMSummary, context: ContextRecord, instructions: str
    ) -> LLMSummary:
        text, upto = earlier.text, context.newest_message
        try:
            for transcript in self._transcripts(session, earlier.upto, upto):
                source = f"{delimited('summary', text)}\n{delimited('transcript', transcript)}"
                if not (text := grounded(self._llm.complete(instructions, source), source)):
                    raise ValueError("nothing in the summary is borne out by its source")
        except Exception as error:  # Only its type is logged, since its message may quote the transcript.
            self._failures, self._failed_at = self._failures + 1, time.monotonic()
            logger.warning("The summariser failed with %s, %d in a row.", type(error).__name__, self._failures)
            return replace(earlier, failures=earlier.failures + 1)
        self._failures = 0
        return LLMSummary(upto, text, self._llm.name, written_at=context.number, sources=earlier.sources)

    def _transcripts(self, session: Session, after: int, upto: int) -> Iterator[str]:
        """The messages, in batches that fit the summariser's window."""
        format, counter = format_for(session.format), token_counter()
        lines, tokens = list[str](), 0
        for page in log.live_pages(self._database, session, after + 1, upto):
            for whole in (part for message in page for part in message.parts(format)):
                if whole.kind is Kind.REASONING or whole.is_prompt or whole.sources:
                    continue
                part = shorten(replace(whole, text=masked(whole.text)), self._batch_tokens / 4, counter)
                if lines and tokens + counter.part(part) > self._batch_tokens:
                    yield "\n".join(lines)
                    lines, tokens = [], 0
                lines.append(f"[{part.ref} {part.role}{' calls ' + part.name if part.name else ''}] {part.text}")
                tokens += counter.part(part) + 12
        if lines:
            yield "\n".join(lines)
