"""Fails unless the changelog's upgrade steps name every item in a report of cargo-semver-checks.

semver.py STATUS REPORT CHANGELOG
"""

import re
import sys
from pathlib import Path


def broken_names(report: str) -> list[str]:
    """From lines such as `field remedy of struct Refusal, previously in file ...`."""
    blocks = re.findall(r"^Failed in:\n((?:  .+\n)+)", report, re.MULTILINE)
    lines = [line.strip() for block in blocks for line in block.splitlines()]
    subjects = [re.split(r",| of | in | now | is ", line)[0] for line in lines]
    return [re.findall(r"\w+", subject)[-1] for subject in subjects]


def main(status: str, report: str, changelog: str) -> int:
    names = broken_names(Path(report).read_text())
    if status != "0" and not names:
        print("cargo-semver-checks failed, and listed no item")
        return 1
    steps = Path(changelog).read_text().partition("### Upgrade steps")[2].partition("\n##")[0]
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", steps))))
    missing = sorted(set(names) - named)
    for name in missing:
        print(f"give `{name}` an upgrade step in {changelog}, or put it back")
    return int(bool(missing))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
