"""The server in this process, so that a test can see when the background work is done."""

import contextlib
import json

import talk
from servers import eventually
from tercet_server.access.caller import Caller
from tercet_server.context.budget import Sizing
from tercet_server.context.summary import batches
from tercet_server.runtime.backend import Backend
from tercet_server.runtime.settings import Settings
from tercet_server.sessions.ingest import Batch
from tercet_server.sessions.options import SessionOptions
from tercet_server.sessions.request import AssembleRequest

ANN = Caller("default", "ann", "admin")


def test_the_server_prepares_each_compaction_while_the_agent_thinks(tmp_path, monkeypatch):
    absorbed, absorb = [], batches.absorb
    monkeypatch.setattr(batches, "absorb", lambda state, new, *rest: absorbed.extend(new) or absorb(state, new, *rest))
    with contextlib.closing(Backend(Settings(data=tmp_path, lazy_model=True))) as backend:
        sessions, in_compactions = backend.sessions, []
        session = sessions.open(ANN, SessionOptions("s"))
        for n in range(100):
            messages = talk.round("openai", n, talk.prose(500, n)) if n else [talk.user("Survey the records")]
            absorbed.clear()
            request = AssembleRequest(Batch(json.dumps(messages)), Sizing(16_000))
            with monkeypatch.context() as during_the_turn:
                jobs = []
                during_the_turn.setattr(sessions._preparer._worker, "submit", lambda *job, jobs=jobs: jobs.append(job))
                if sessions.assemble(ANN, session.id, request, "").context.frame.rewrite == "compaction":
                    in_compactions.append(len(absorbed))
            for job in jobs:
                eventually(sessions._preparer._worker.submit(*job).done)
    assert len(in_compactions) >= 3
    assert max(in_compactions) <= 5  # of 15 or more
