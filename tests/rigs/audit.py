"""Runs `inferenceguard audit` in this process, and reads its JSON."""

import contextlib
import io
import json

from inferenceguard_cli.main import main


class Audit:
    def __init__(self, status, report):
        self.status, self.checks, self.guard = status, report["checks"], report["guard"]
        self.server = report["servers"][0]
        self.failed = {check["name"] for check in self.checks if check["result"] == "failed"}

    def __getitem__(self, name):
        return next(check for check in self.checks if check["name"] == name)


def audit(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main(["audit", *arguments, "-o", "json"])
    return Audit(status, json.loads(printed.getvalue()))
