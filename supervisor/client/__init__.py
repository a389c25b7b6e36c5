"""The Python API, and the only road from a front end to the supervisor."""
