"""Reads the learning-rate part of SparseML's recipes, and schedules from files.

`document` parses a file into a tree, `variables` evaluates its expressions, and `reading` builds
`modifiers` from it. A `Recipe` compiles modifiers to a schedule. `files` tells a recipe from a
configuration, and `sources` converts anything that `schedule=` takes. See docs/recipes.md.
"""
