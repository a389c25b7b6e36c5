"""What sup's processes agree on: records, messages, errors and files."""

import os
import sys

VERSION = "0.3.0"
USES_LINUX = sys.platform == "linux" and not os.environ.get("SUP_PORTABLE")
