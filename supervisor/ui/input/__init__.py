"""Holds the input at the foot of a tab, and reads what is typed there."""
