"""A real model server and a small model. As a program: installs both into the cache."""

import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "llama"
SERVER = CACHE / "server" / "bin" / "llama-server"
MODEL = CACHE / "smollm2-135m-instruct.gguf"
MODEL_SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERVER_PACKAGE = "llama.cpp=9222=cpu*"
CONVERTER_PACKAGES = ["gguf==0.19.0", "huggingface_hub==2.8.0"]


def install_server():
    print(f"installing {SERVER_PACKAGE} from conda-forge", flush=True)
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([*create, "--prefix", SERVER.parents[1], SERVER_PACKAGE], check=True)


def install_model():
    print(f"converting {MODEL_SOURCE}", flush=True)
    converter, source, draft = CACHE / "converter", CACHE / "source", MODEL.with_suffix(".draft")
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    for command in (
        [sys.executable, "-m", "venv", converter],
        [converter / "bin/pip", "install", "--quiet", *CONVERTER_PACKAGES],
        [converter / "bin/hf", "download", MODEL_SOURCE, *files, "--local-dir", source],
        [converter / "bin/python", Path(__file__).with_name("llama_convert.py"), source, draft],
    ):
        subprocess.run(command, check=True)
    draft.rename(MODEL)
    shutil.rmtree(converter)
    shutil.rmtree(source)


if __name__ == "__main__":
    if not SERVER.exists() and not shutil.which("micromamba"):
        print(
            "the test with llama-server will be skipped: it needs micromamba to fetch that", file=sys.stderr
        )
        sys.exit()
    try:
        if not SERVER.exists():
            install_server()
        if not MODEL.exists():
            install_model()
    except subprocess.CalledProcessError as error:
        sys.exit(f"installing failed; see above what {Path(error.cmd[0]).name} said")
