"""Who has been champion, and why. The only code that moves the alias.

A record is written before the alias moves and marked done after. One that is not done counts only if the
alias did move, so a kill between any two steps leaves a true history.
"""

import json
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from getpass import getuser
from typing import Literal

from ocuflow.core.errors import OcuflowError
from ocuflow.registry.lock import locked
from ocuflow.registry.store import CHAMPION, Registry

Action = Literal["promoted", "forced", "rolled back", "set outside ocuflow"]
MAX_REASON = 500  # characters; a tag holds little


@dataclass(frozen=True)
class Record:
    action: Action
    version: int | None
    previous: int | None
    reason: str = ""
    user: str = ""
    time: str = ""
    done: bool = True


class ChampionChanged(Exception):
    """Someone else was first."""


def history(registry: Registry, task: str) -> list[Record]:
    model = registry.model(task)
    champion = int(model.aliases[CHAMPION]) if CHAMPION in model.aliases else None
    records = [Record(**json.loads(text)) for key, text in sorted(model.tags.items()) if key.startswith("history.")]
    if records and not records[-1].done and records[-1].version != champion:
        records.pop()
    if champion != (last := records[-1].version if records else None):
        records.append(Record("set outside ocuflow", champion, last, done=False))
    return records


def move_champion(
    registry: Registry, task: str, action: Action, version: int, expected: int | None, reason: str
) -> None:
    """Make `version` champion, provided that `expected` still is."""
    if len(reason) > MAX_REASON:
        raise OcuflowError(f"a reason may have at most {MAX_REASON} characters, found {len(reason)}")

    def write(place: int, record: Record) -> None:
        registry.client.set_registered_model_tag(task, f"history.{place:05d}", json.dumps(asdict(record)))

    with locked(registry, task):
        if registry.champion(task) != expected:
            raise ChampionChanged
        records = history(registry, task)
        for place, record in enumerate(records):
            if not record.done:
                write(place, replace(record, done=True))
        record = Record(action, version, expected, reason, getuser(), datetime.now(UTC).isoformat(timespec="seconds"))
        write(len(records), replace(record, done=False))
        registry.client.set_registered_model_alias(task, CHAMPION, str(version))
        write(len(records), record)


def rollback(registry: Registry, task: str, reason: str) -> Record:
    """Undo the latest promotion that has not been undone."""
    line: list[int | None] = []
    for record in history(registry, task):
        line = line[:-1] if record.action == "rolled back" else [*line, record.version]
    if len(line) < 2 or line[-2] is None:
        raise OcuflowError(f"{task} has no earlier champion to go back to")
    registry.version(task, line[-2])
    try:
        move_champion(registry, task, "rolled back", line[-2], line[-1], reason)
    except ChampionChanged:
        raise OcuflowError(f"the champion of {task} has just changed; look at `ocuflow compare {task}` first") from None
    return Record("rolled back", line[-2], line[-1], reason)


def withdrawn(registry: Registry, task: str) -> set[int | None]:
    """Versions that someone rolled back, and has not promoted since."""
    versions: set[int | None] = set()
    for record in history(registry, task):
        versions = (versions | {record.previous} if record.action == "rolled back" else versions) - {record.version}
    return versions
