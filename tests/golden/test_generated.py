import subprocess
import sys
from pathlib import Path

GENERATE = Path(__file__).resolve().parents[2] / "scripts" / "generate"


def test_generated_files_match_their_source():
    result = subprocess.run([sys.executable, GENERATE, "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
