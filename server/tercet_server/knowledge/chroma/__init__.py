"""Collections of vectors in Chroma, embedded or on a server. They hold numbers and vectors, and never text."""
