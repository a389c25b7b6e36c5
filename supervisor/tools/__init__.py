"""Offers tasks to a model as tools, over the Model Context Protocol."""
