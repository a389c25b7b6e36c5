"""Says whether to use what only Linux has. SUP_PORTABLE=1 makes Linux do without it, as macOS must."""

import os
import sys

USES_LINUX = sys.platform == "linux" and not os.environ.get("SUP_PORTABLE")
