"""The language that kernels are written in. docs/kernels.md is its guide.

`launch` and `tiles` describe work and import no compiler, so a process with a warm cache never loads one.
"""
