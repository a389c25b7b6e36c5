"""Implements the built-in agent, which gives sup's tools to an OpenAI-compatible model."""
