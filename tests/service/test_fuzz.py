import subprocess
import sys
from pathlib import Path

from benchmarks import stand_in
from tests.support.photos import noise
from tests.support.servers import serving


def test_no_request_made_from_the_openapi_document_gives_a_server_error(tmp_path):
    with serving([stand_in.backbone()], data_dir=tmp_path) as client:
        client.teach(client.new_task(id="known"), [noise(seed) for seed in range(4)])
        # Requests reach a real task, and only other tests delete one.
        (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.task_id" = "known"\n')
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{client.url}/openapi.json",
        ]
        command += ["--checks", "not_a_server_error,response_schema_conformance", "--seed", "1"]
        command += ["--max-examples", "15", "--phases", "examples,fuzzing"]
        command += ["--exclude-operation-id", "delete_task", "--suppress-health-check", "all"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-4000:]
