"""What sup's processes agree on: records, messages, errors and files."""

VERSION = "0.3.0"
