"""What the engines sent in each scene, kept in tests/data/recordings. Running this module records them anew."""

import functools
import json
import re
import sys
from pathlib import Path

from rigs.real import ENGINES, faults, started
from rigs.real.scenes import GROUPS

FOLDER = Path(__file__).parents[2] / "data" / "recordings"


@functools.cache
def recorded(engine):
    """Each recording by its scene's id. `upstream` has the form that rigs.cases.reply_of reads."""
    rows = [json.loads(line) for file in sorted(FOLDER.glob(f"{engine}/*.jsonl")) for line in file.open()]
    return {row["id"]: row for row in rows}


def _row(scene, seen):
    upstream = {"status": seen.status, "content_type": seen.headers.get("content-type", "")}
    if "json" in upstream["content_type"] and "ndjson" not in upstream["content_type"]:
        upstream["body"] = seen.json
    else:
        end = "\n" if "ndjson" in upstream["content_type"] else "\n\n"
        upstream["frames"] = [frame for frame in re.split(f"(?<={end})", seen.body.decode()) if frame]
    if seen.cut:
        upstream["then"] = "reset"
    return {"id": scene.id, "path": scene.path, "request": scene.request, "upstream": upstream}


def record(engine, names):
    (FOLDER / engine).mkdir(parents=True, exist_ok=True)
    with started(engine) as replicas:
        for name in names or [name for owner, name in GROUPS if owner == engine]:
            scenes = GROUPS[engine, name]
            with faults.replica_for(scenes[0], replicas[-1]) as replica:
                rows = map(_row, scenes, faults.play(scenes, replica))
            file = FOLDER / engine / f"{name}.jsonl"
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
            print(f"Wrote {file}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ENGINES:
        sys.exit(f"Name an engine to record ({', '.join(ENGINES)}), and then any of its scenes.")
    record(sys.argv[1], sys.argv[2:])
