"""Holds all that the user can do in the window: `table.py` lists it, and the other modules carry it out.

An action is a function of the window. It decides at once what is meant, and returns the work that is left to do.
"""
