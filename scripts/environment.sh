# Sourced from the repository's root: makes $VENV, with the package and the development tools.
VENV="$PWD/.venv"
wanted=$(cat pyproject.toml scripts/requirements.txt | cksum; pwd)
if [ "$(cat "$VENV/made-from" 2>/dev/null)" != "$wanted" ]; then
    "${PYTHON:-python3}" scripts/make_venv.py "$VENV"
    "$VENV/bin/python" -m pip install --quiet --no-compile -r scripts/requirements.txt -e .
    echo "$wanted" >"$VENV/made-from"
fi
