"""An agent's events, and the conversation that is rebuilt from them."""
