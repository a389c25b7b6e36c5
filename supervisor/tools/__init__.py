"""Tasks as tools for a model, and the Model Context Protocol server that offers them."""
