"""Declares an agent's events, and rebuilds its conversation from them."""
