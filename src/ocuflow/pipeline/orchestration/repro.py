"""A program that does what `dvc repro --single-item STAGE` does, and leaves standard output to the stage.

DVC's own command prints advice for a person there, and its `--quiet` also silences its errors.
"""

import logging
import sys

from dvc.logger import set_loggers_level
from dvc.repo import Repo

UP_TO_DATE = 3  # the exit status when the stage did not have to run


def main(stage: str) -> int:
    """Reproduce a stage of the workspace in the current folder, and return the exit status."""
    with set_loggers_level(logging.WARNING), Repo() as repo:
        reproduced = repo.reproduce(stage, single_item=True)
    return 0 if reproduced else UP_TO_DATE


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
