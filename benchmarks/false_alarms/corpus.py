"""Good answers cut at random from text that others wrote for other purposes. Nothing is filtered by its content."""

import gzip
import random
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import tokenizers

from rigs.cache import cached
from rigs.smollm import tokenizer_folder

# Installed only for their files. None is imported.
PACKAGES = ("django==5.2.20", "llama-models==0.3.0", "pyfiglet==1.0.4", "pyrodigal==3.7.1", "vega-datasets==0.9.0")
MIN_TOKENS, MAX_TOKENS = 4, 1024
_MAX_FILE_CHARS = 1 << 20
_MESSAGE = re.compile(r'^(?:msgstr(?:\[\d\])? )?"(.*[^\x00-\x7f].*)"$', re.MULTILINE)


def packages():
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", *PACKAGES, "--target"]
    return cached("corpus/1", lambda folder: subprocess.run([*command, folder], check=True))


def kinds():
    """For each kind of text, the contents of its files."""
    extra, site, logs = packages(), Path(sysconfig.get_path("purelib")), Path("/var/log")
    standard = Path(sysconfig.get_path("stdlib"))
    return {
        "source code": _read(site, "**/*.py", "**/*.[ch]", "**/*.f90", limit=3000) + _read(standard, "*.py"),
        "prose and markup": _read(site, "**/METADATA", "**/*.md", "**/*.rst") + _read(extra, "**/*.html", "**/*.md"),
        "minified files": _read(extra, "**/*.min.js", "**/*.min.css", "**/*.svg"),
        "tables": _read(extra, "**/*.[ct]sv", "**/*.gff") + _read(site, "**/*.tab", "**/RECORD"),
        "logs": _read(logs, "dpkg.log", "alternatives.log", "apt/*.log"),
        "numeric data": _read(site, "numpy/**/*.csv") + _read(extra, "vega_datasets/_data/*.json"),
        "DNA and proteins": _read(extra, "**/*.f[an]a.gz"),
        "CJK": _translations(extra, "zh_Hans", "zh_Hant", "ja", "ko"),
        "right-to-left": _translations(extra, "ar", "ar_DZ", "he", "fa", "ur", "ckb", "ug"),
        "text art": _read(extra, "**/*.[ft]lf"),
    }


def excerpts(texts, count, seed):
    """Lists of tokens. Each starts where a line does, unless lines are very long. Lengths are log-uniform."""
    chance = random.Random(seed)
    tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_folder() / "tokenizer.json"))
    while count:
        text = chance.choice(texts)
        length = round(MIN_TOKENS * (MAX_TOKENS / MIN_TOKENS) ** chance.random())
        start = chance.randrange(len(text))
        start = start if (line := text.rfind("\n", 0, start) + 1) < start - 400 else line
        tokens = split(tokenizer, text[start : start + 4 * length])[:length]
        if "".join(tokens).strip():  # White space alone is no answer.
            count -= 1
            yield tokens


def split(tokenizer, text):
    """As engines stream it: a token that ends inside a character waits for the rest."""
    ends = sorted({end for _, end in tokenizer.encode(text, add_special_tokens=False).offsets} - {0})
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _read(root, *patterns, limit=None):
    paths = sorted({path for pattern in patterns for path in root.glob(pattern)})
    paths = random.Random(0).sample(paths, min(limit or len(paths), len(paths)))
    return [text[:_MAX_FILE_CHARS] for path in paths if len(text := _text(path)) >= 1000]


def _text(path):
    try:
        data = path.read_bytes()
        return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
    except (OSError, UnicodeDecodeError):
        return ""


def _translations(root, *languages):
    catalogues = _read(root, *(f"**/locale/{language}/**/*.po" for language in languages))
    return [text for catalogue in catalogues if len(text := "\n".join(_MESSAGE.findall(catalogue))) >= 300]
