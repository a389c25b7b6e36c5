"""Tells the user what is worth knowing but is no error, through whichever front end is listening."""

from sup.protocol.text import one_line

LOGGER = "sup"


def tell_user(sentence: str) -> None:
    import logging  # Few commands ever get here, and each would pay for the import.

    # Unless the program has set up logging, this goes to stderr as it stands.
    logging.getLogger(LOGGER).warning("sup: %s", one_line(sentence))
