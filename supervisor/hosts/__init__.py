"""Reaches another machine through the user's own `ssh`, and installs sup there."""
