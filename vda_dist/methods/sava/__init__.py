"""Shuffle and Attend (Choi, Sharma, Schulter and Huang, ECCV 2020), and ADDA as a setting of it.

Equation and section numbers are the paper's. docs/papers.md lists where this has to choose or departs from it.
"""
