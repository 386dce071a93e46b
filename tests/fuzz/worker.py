"""One atheris target in this process: `python -m tests.fuzz.worker NAME FOLDER SECONDS`."""

import hashlib
import logging
import random
import re
import sys
import time
import traceback
from functools import partial
from pathlib import Path

import atheris

SLOW_SECONDS = 2
_VALUES = [
    rb'"[^"\n]*"',
    rb"'[^'\n]*'",
    rb"\[[^][]*]",
    rb"{[^{}]*}",
    rb"\([^()]*\)",
    rb"[-+.\w]+",
    rb"[^,;\n]+",
]


def mutate(words, data, most, seed):
    """Most changes to bytes only break the syntax, so half of the time a whole value is replaced instead."""
    chance = random.Random(seed)
    values = [match for pattern in _VALUES for match in re.finditer(pattern, data)]
    if not values or chance.random() < 0.5:
        return atheris.Mutate(data, most)
    old, word = chance.choice(values), chance.choice(words).encode()
    new = chance.choice(
        [word, word, old[0][:1] + word + old[0][-1:], b"[%b]" % old[0], chance.choice(values)[0]]
    )
    return (data[: old.start()] + new + data[old.end() :])[:most]


def fault_of(target, data):
    start = time.process_time()
    try:
        target(data)
    except Exception:
        return traceback.format_exc()
    return f"took over {SLOW_SECONDS} seconds" if time.process_time() - start > SLOW_SECONDS else None


def main(name, folder, seconds):
    logging.disable()
    with atheris.instrument_imports(include=["mimeserve"]):
        from tests.fuzz.seeds import SEEDS, WORDS
        from tests.fuzz.targets import TARGETS

        for number, seed in enumerate(SEEDS[name]):
            fault_of(TARGETS[name], seed)  # whatever is imported on first use
            (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    assert "torch" not in sys.modules
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS[name].split())
    (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))

    def run(data):
        """Keep the shortest input for each kind of fault, and go on."""
        if fault := fault_of(TARGETS[name], data):
            kind = re.sub(r"[\da-f-]{36}|\d+", "", fault.splitlines()[-1])[:130]
            path = folder / "findings" / hashlib.sha256(ascii(kind).encode()).hexdigest()[:12]
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)
                path.with_suffix(".txt").write_text(f"{data!r}\n{fault}", errors="backslashreplace")

    flags = {
        "max_total_time": seconds,
        "max_len": 4096,
        "timeout": 20,
        "rss_limit_mb": 2048,
        "print_final_stats": 1,
        "dict": folder / "words",
        "artifact_prefix": f"{folder}/findings/",
    }
    arguments = [name, str(folder / "corpus"), *(f"-{key}={value}" for key, value in flags.items())]
    atheris.Setup(arguments, run, custom_mutator=partial(mutate, WORDS[name].split()))
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
