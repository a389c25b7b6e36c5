# Sourced from the repository's root: makes $VENV, with the package and the development tools.
VENV="$PWD/.venv"
wanted=$(cat pyproject.toml scripts/requirements.txt | cksum; pwd)
if [ "$(cat "$VENV/made-from" 2>/dev/null)" != "$wanted" ]; then
    "${PYTHON:-python3}" scripts/make_venv.py "$VENV"
    "$VENV/bin/python" -m pip install --quiet --no-compile -r scripts/requirements.txt -e .
    # A link in place of setuptools' import hook, which would slow each of the tests' thousands of processes.
    mkdir -p "$VENV/source"
    ln -sfn "$PWD" "$VENV/source/sup"
    echo "$VENV/source" | tee "$VENV"/lib/*/site-packages/__editable__.sup_tasks-*.pth >/dev/null
    echo "$wanted" >"$VENV/made-from"
fi
