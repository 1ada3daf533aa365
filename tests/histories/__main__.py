"""Live through many random histories, or show one.

python -m tests.histories [--count N] [--first SEED] [--show]
"""

import argparse
import multiprocessing
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

from tests.histories.history import History
from tests.histories.operations import OperatedHistory
from tests.histories.rules import BrokenRule


def lived(seed):
    """Return the seed, the history's lines, its number of commands, and what went wrong."""
    # In memory, the state's commits cost nothing.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        kind = OperatedHistory if seed % 20 == 3 else History
        history, problem = kind(seed, Path(folder)), ""
        try:
            history.live()
        except BrokenRule as broken:
            problem = str(broken)
        except Exception:
            problem = f"crash: {traceback.format_exc(-3)}"
        return seed, history.lines, history.commands, problem


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print all that happens")
    args = parser.parse_args()
    totals = Counter()
    with multiprocessing.Pool() as pool:
        seeds = range(args.first, args.first + args.count)
        for seed, lines, commands, problem in pool.imap(lived, seeds, 10):
            totals.update(commands=commands, broken=1 if problem else 0)
            if args.show:
                print(*lines, sep="\n")
            if problem:
                print(f"seed {seed}: {problem}", flush=True)
    print(
        f"{args.count} histories of {totals['commands']} commands: {totals['broken']} broke a rule"
    )
    return totals["broken"] > 0


if __name__ == "__main__":
    sys.exit(main())
