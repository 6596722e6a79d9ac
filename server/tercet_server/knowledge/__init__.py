"""Long-term knowledge: notes in SQL, and the indexes that find them by meaning and by keywords."""
