"""One module a manager, with a class for each interface through which it is measured."""
