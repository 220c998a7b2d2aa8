"""Puts softly into the models of Hugging Face transformers, without a copy of their code."""
