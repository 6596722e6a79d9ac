"""The fastest peer stack: LangChain with Chroma, in process, with history in memory and approximate counts.

It needs `pip install langchain-chroma langchain-huggingface`. Run alone, it loads the model and ends.
"""

from langchain_chroma import Chroma
from langchain_core.messages import SystemMessage, convert_to_messages, convert_to_openai_messages, trim_messages
from langchain_core.messages.utils import count_tokens_approximately
from langchain_huggingface import HuggingFaceEmbeddings

from tercet.defaults import DEFAULT_MODEL


def embeddings():
    """The model's weights are bfloat16, which is slow on most CPUs."""
    return HuggingFaceEmbeddings(model_name=DEFAULT_MODEL, model_kwargs={"model_kwargs": {"dtype": "float32"}})


class Peer:
    def __init__(self, folder, notes):
        self._store = Chroma("notes", embeddings(), str(folder))
        for start in range(0, len(notes), 1000):
            self._store.add_texts(notes[start : start + 1000])
        self.history = []

    def turn(self, new, query, budget):
        self.history += convert_to_messages(new)
        recalled = SystemMessage("\n".join(found.page_content for found in self._store.similarity_search(query, 5)))
        options = {"max_tokens": budget, "token_counter": count_tokens_approximately, "include_system": True}
        return convert_to_openai_messages(trim_messages([recalled, *self.history], **options))


if __name__ == "__main__":
    embeddings()
