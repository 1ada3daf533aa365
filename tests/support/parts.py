"""The formup command, which also writes down the parts of each unit that it plans.

    python -P tests/support/parts.py OUT plan ...

No command shows digests, so this looks inside. OUT is YAML, in the form of a case's `parts.yaml`.
"""

import sys
from pathlib import Path

import yaml

from formup.__main__ import main
from formup._engine import plan


def record(out):
    """Patch the planner so that it writes the digests of each unit that it decides on to `out`."""
    decide, found = plan.decide, {}

    def noting(unit, work, snapshot, intent):
        digests = {name: getattr(part, "digest", None) for name, part in work.fingerprints.items()}
        if work.is_unedited:  # Its action has made the release's digests, and found them stored.
            digests = snapshot.units[unit.key].spec.parts
        found[" on ".join(unit.key)] = digests
        out.write_text(yaml.safe_dump(found, width=200))
        return decide(unit, work, snapshot, intent)

    plan.decide = noting


if __name__ == "__main__":
    record(Path(sys.argv.pop(1)))
    main()
