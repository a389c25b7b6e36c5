"""One module a group, named as on the command line, with `measures(quick) -> Iterator[Measure]`."""
