"""Starts node_clients.mjs, which calls a gateway with the JavaScript SDKs."""

import subprocess
from pathlib import Path

from rigs import conda, npm

PACKAGES = ("ai@7.1.5", "@ai-sdk/openai@4.0.133", "@ai-sdk/anthropic@4.0.119", "openai@7.79.0", "zod@4.6.7")


def node_clients(url):
    command = [conda.program("node"), Path(__file__).with_suffix(".mjs"), url, npm.project(*PACKAGES)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
