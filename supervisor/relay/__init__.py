"""Runs on another host, between an ssh link and the supervisor there. It holds no state of its own."""
