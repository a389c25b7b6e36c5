"""Holds what every part of sup that runs git must agree on."""

from collections.abc import Mapping

# A hook or an alias sets these, and they would point git at another repository than the directory's.
_LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# These would change what the names of files mean.
_PATHSPEC_VARIABLES = tuple(f"GIT_{kind}_PATHSPECS" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE"))


def git_environment(variables: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in variables.items() if name not in _LOCAL_VARIABLES + _PATHSPEC_VARIABLES
    }
