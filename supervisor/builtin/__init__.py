"""The built-in agent: an Agent Client Protocol agent for any OpenAI-compatible chat endpoint."""
