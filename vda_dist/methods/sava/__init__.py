"""Shuffle and Attend (Choi, Sharma, Schulter and Huang, ECCV 2020), and ADDA as a setting of it.

Equation and section numbers are the paper's. docs/papers.md lists where this departs from it,
and `stages.py` where it has to choose.
"""
