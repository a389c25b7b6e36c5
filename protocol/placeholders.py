"""Names what a batch fills in."""

import re

LINE, COUNT = "{}", "{#}"
# To a shell, `${#}` is the number of its arguments.
PLACEHOLDER = re.compile(r"\{\}|(?<!\$)\{#\}")
