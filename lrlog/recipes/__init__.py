"""The learning-rate part of SparseML's recipes. See docs/recipes.md."""
