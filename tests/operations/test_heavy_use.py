"""Heavy but honest use: work is bounded in bytes, and others get their turn."""

import base64
import json
import random
import statistics
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import talk
from servers import Server, eventually
from tercet import InvalidInput
from tercet_server.common import priority
from tercet_server.common.batching import BATCH_BYTES, batched_by_size
from tercet_server.context.compaction.excerpt import excerpt
from tercet_server.knowledge.fairness import embed_in_turn

# With this setting, glibc gives each large block back when it is freed, so the peak shows what was held at once.
EXACT_PEAKS = {"MALLOC_MMAP_THRESHOLD_": "500000"}


def test_batches_are_bounded_by_count_and_by_bytes():
    half = BATCH_BYTES // 2
    batches = batched_by_size([1, 1, 1, half, half, 1, 3 * half, 1], int, 3)
    assert list(batches) == [[1, 1, 1], [half, half], [1], [3 * half], [1]]


@pytest.mark.parametrize(
    ("format", "wrap"),
    [
        ("openai", talk.user),
        ("anthropic", lambda blocks: talk.user([{"type": "tool_result", "tool_use_id": "a", "content": blocks}])),
        ("responses", lambda blocks: {"type": "function_call_output", "call_id": "a", "output": blocks}),
    ],
)
@pytest.mark.setups("embedded")
def test_a_message_with_too_many_blocks_is_refused(memory, format, wrap):
    session, block = memory.session("s", format=format), {"type": "text", "text": "a"}
    session.append([wrap([block] * 9999)])
    with pytest.raises(InvalidInput, match="more than 10,000 blocks"):
        session.append([wrap([block] * 10_001)])
    assert len(session.messages()) == 1


def test_reading_a_large_session_holds_only_a_part_of_it(tmp_path, storage_flags):
    with Server(tmp_path, *storage_flags, "--lazy-model", env=EXACT_PEAKS) as server:
        memory = server.operator()
        session = memory.session("large", subject="ann")
        for n in range(60):  # 160 MB in all
            data = base64.b64encode(random.Random(n).randbytes(2_000_000)).decode()
            session.append([talk.user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}])])
        added = {}
        for name, read in {
            "search": lambda: session.search("nowhere"),
            "search with no words": lambda: session.search("?!"),
            "verify": lambda: memory.verify(session),
            "export": lambda: memory.export_tenant(tmp_path / "all.gz"),
            "export of a subject": lambda: memory.export_subject(tmp_path / "ann.txt", "ann"),
            "erasing a message": lambda: memory.erase(session=session, message="m1"),
        }.items():
            before = server.reset_peak()
            read()
            added[name] = server.megabytes("VmHWM") - before
        assert max(added.values()) < 80, added


@pytest.mark.setups("embedded")
@pytest.mark.parametrize("filler", ["x", "ü"])
def test_a_phrase_is_found_where_two_pieces_of_a_long_message_meet(memory, filler):
    session = memory.session("s")
    session.append([talk.user(f"{filler * 99_995} Door Code {filler * 60_000}"), talk.user("Something else")])
    assert [hit.ref for hit in session.search("door code") if "Door Code" in hit.text] == ["m1"]


def test_a_tenant_with_many_calls_has_one_batch_at_the_embedder():
    class Embedder:
        def embed_passages(self, texts):
            arrived.append(texts[0])
            if texts[0] == "bulk":
                release.wait()
            return np.zeros((len(texts), 2))

    arrived, release = [], threading.Event()
    with ThreadPoolExecutor(8) as pool:
        loads = [pool.submit(embed_in_turn, Embedder(), "busy", ["bulk"] * 200) for _ in range(8)]
        try:
            eventually(lambda: arrived)
            embed_in_turn(Embedder(), "other", ["other"] * 5)
            embed_in_turn(Embedder(), "busy", ["short"])
            assert arrived == ["bulk", "other", "short"]
        finally:
            release.set()
    assert [len(load.result()) for load in loads] == [200] * 8


def test_heavy_work_pauses_for_a_turn_and_a_turn_never_does(monkeypatch):
    monkeypatch.setattr(priority, "_PAUSE_SECONDS", 60)
    heavy = threading.Thread(target=priority.give_way)
    with priority.going_first():
        priority.give_way()
        heavy.start()
        heavy.join(0.1)
        assert heavy.is_alive()
    heavy.join(30)
    assert not heavy.is_alive()


@pytest.fixture
def measured(tmp_path):
    with Server(tmp_path, "--lazy-model", env=EXACT_PEAKS) as server:
        yield server


def test_a_compaction_reads_and_holds_no_more_after_many_screenshots(measured):
    session, peaks, reads = measured.operator().session("browser"), [], []
    session.assemble([talk.user("Find the cheapest flight")], budget=6000)
    for n in range(120):
        data = base64.b64encode(random.Random(n).randbytes(750_000)).decode()
        screen = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]
        before = measured.bytes_read()
        if session.assemble([*talk.round("openai", n, "Clicked."), talk.user(screen)]).report.rewrite:
            peaks.append(measured.megabytes("VmHWM"))
            reads.append(measured.bytes_read() - before)
    assert len(peaks) > 12
    assert peaks[-1] - peaks[4] < 25  # of the 100 MB that came in between
    assert statistics.median(reads[-5:]) <= 1.2 * statistics.median(reads[2:7]) < 20_000_000


def test_a_very_large_json_result_is_not_parsed_whole():
    rows = json.dumps([{"id": n, "status": "shipped"} for n in range(200_000)])
    tracemalloc.start()
    try:
        shown, (_, peak) = excerpt(rows, 4000), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(rows)  # Its objects would take seven times its size.
    assert all(row in shown for row in ('{"id": 0, "status"', '{"id": 199999, "status"'))


def test_other_tenants_take_turns_during_a_large_batch(measured):
    other, turns = measured.client(measured.new_tenant_token()).session("other"), 0
    session = measured.operator().session("batch")
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(session.append, [talk.user(f"Message {n}") for n in range(40_000)])
        while not batch.done():
            other.assemble([talk.user(f"Turn {(turns := turns + 1)}")], budget=8000)
    assert len(batch.result()) == 40_000
    assert turns > 100
