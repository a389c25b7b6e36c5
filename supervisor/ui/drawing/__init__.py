"""Holds the widgets and layouts that the parts of the window are built from. None knows the window's state."""
