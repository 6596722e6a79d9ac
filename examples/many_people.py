"""One assistant for many people. Needs `tercet serve` and OPENAI_API_KEY."""

import uuid

from openai import OpenAI

from tercet import Client

memory, openai = Client(), OpenAI()


def chat(person: str, conversation: str, text: str) -> str:
    session = memory.session(f"{person}/{conversation}", subject=person, capture="people")
    messages = [{"role": "user", "content": text}]
    while messages:
        done = session.call(openai.chat.completions.create, messages, model="gpt-4o", tools=session.tools())
        messages = session.answer(done.reply)  # Tercet runs its own tools, such as tercet_remember.
    return done.reply.choices[0].message.content


for person, text in [
    ("ann", "Please remember that my daughter Mia is allergic to sesame."),
    ("bob", "What is my daughter allergic to?"),
    ("ann", "What is my daughter allergic to?"),
]:
    print(f"{person}: {text}\nassistant: {chat(person, uuid.uuid4().hex, text)}")
