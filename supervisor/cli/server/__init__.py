"""The command server, which has loaded the command line once, and runs each short command in a fork of itself."""
