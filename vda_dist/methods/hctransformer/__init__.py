"""The Human-Centric Transformer (Lin, Zhou and Zheng, arXiv 2407.10860).

Equation numbers are the paper's. docs/papers.md lists where this has to choose or departs from it.
"""
