"""The worker as a client of the Agent Client Protocol."""
