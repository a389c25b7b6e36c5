"""Talks to an agent, as a client of the Agent Client Protocol."""
