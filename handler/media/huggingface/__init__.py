"""The transformers pipelines of pictures and sound, and the guard of what they open."""
