"""Text from a language model."""

from interp.language.generation import Generation, LanguageModel, generate

__all__ = ["Generation", "LanguageModel", "generate"]
