"""Downloads a model from Hugging Face, in a process of its own that gets the home's proxies."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from memspool.recall.meaning.choice import ModelError, models_folder
from memspool.text.redact import redact

_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def download(repository: str, files: Sequence[str], variables: Mapping[str, str]) -> None:
    """Fetch those of the files that the repository has into the models' folder."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, repository, *files],
        env={**os.environ, **variables, **_QUIET},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        assert process.stdout is not None
        cause = redact(process.stdout.read().strip())
        if process.wait():
            raise ModelError(
                f"{repository} could not be downloaded ({cause or 'the download was killed'}); "
                "check the network and HTTPS_PROXY, or set embedding_model to a folder"
            )


def _exit_with_worker() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the worker is gone
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_worker, daemon=True).start()
    try:
        from huggingface_hub import snapshot_download

        snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:], cache_dir=models_folder())
    except Exception as error:  # noqa: BLE001 - the worker reports it
        reason = error.__cause__ or error
        print(f"{type(reason).__name__}: {reason}".splitlines()[0][:200])
        sys.exit(1)
