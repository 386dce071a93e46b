"""The parts of the adapter for Hugging Face's text pipelines."""
