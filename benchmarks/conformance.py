"""Schemathesis against our OpenAPI document: no 500, no hang, and every reply as the document says.

python benchmarks/conformance.py [OPTIONS OF `schemathesis run`, such as --seed 2 --max-examples 1000]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from servers import Server

OPTIONS = {
    "--seed": "1",
    "--max-examples": "100",
    "--request-timeout": "30",
    "--checks": "all",
    "--exclude-checks": "positive_data_acceptance",  # no schema can say which workflows will run
    "--exclude-path": "/v1/queue/pause",  # after which /v1/run would rightly wait for ever
    "--max-redirects": "0",
}


def main(folder: Path) -> int | str:
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that no generated workflow can start a download
    os.environ["NO_PROXY"] = "*"
    with Server(folder) as server:
        words = [word for option in OPTIONS.items() for word in option]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/v1/openapi.json", *words]
        status = subprocess.run([*command, *sys.argv[1:]], cwd=folder).returncode
        return server.log if "Traceback" in server.log else status


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
