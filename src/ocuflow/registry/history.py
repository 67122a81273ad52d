"""Which versions have been champion, and why. This is the only code that moves the alias.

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
    """Another process moved the alias first."""


def history(registry: Registry, task: str) -> list[Record]:
    """Return each change of a task's champion, the oldest first."""
    model = registry.model(task)
    champion = int(model.aliases[CHAMPION]) if CHAMPION in model.aliases else None
    records = [Record(**json.loads(text)) for key, text in sorted(model.tags.items()) if key.startswith("history.")]
    if records and not records[-1].done and records[-1].version != champion:
        records.pop()
    last = records[-1].version if records else None
    if champion != last:
        records.append(Record("set outside ocuflow", champion, last, done=False))
    return records


def move_champion(
    registry: Registry, task: str, action: Action, version: int, expected: int | None, reason: str
) -> None:
    """Make `version` champion, provided that `expected` still is."""
    if len(reason) > MAX_REASON:
        raise OcuflowError(f"a reason may have at most {MAX_REASON} characters, found {len(reason)}")

    def write(index: int, record: Record) -> None:
        registry.client.set_registered_model_tag(task, f"history.{index:05d}", json.dumps(asdict(record)))

    registry.number_package(registry.version(task, version))  # in case its registration was cut short
    with locked(registry, task):
        if registry.champion(task) != expected:
            raise ChampionChanged
        records = history(registry, task)
        for index, record in enumerate(records):
            if not record.done:
                write(index, replace(record, done=True))
        record = Record(action, version, expected, reason, getuser(), datetime.now(UTC).isoformat(timespec="seconds"))
        write(len(records), replace(record, done=False))
        registry.client.set_registered_model_alias(task, CHAMPION, str(version))
        write(len(records), record)


def rollback(registry: Registry, task: str, reason: str) -> Record:
    """Undo the latest promotion that has not been undone, and return the record of that."""
    champions: list[int | None] = []
    for record in history(registry, task):
        if record.action == "rolled back":
            champions = champions[:-1]
        else:
            champions.append(record.version)
    if len(champions) < 2 or champions[-2] is None:
        raise OcuflowError(f"{task} has no earlier champion to go back to")
    earlier = champions[-2]
    current = champions[-1]
    try:
        move_champion(registry, task, "rolled back", earlier, current, reason)
    except ChampionChanged:
        raise OcuflowError(f"the champion of {task} has just changed; look at `ocuflow compare {task}` first") from None
    return Record("rolled back", earlier, current, reason)


def withdrawn(registry: Registry, task: str) -> set[int | None]:
    """Return the versions that someone rolled back, and has not promoted since."""
    versions: set[int | None] = set()
    for record in history(registry, task):
        if record.action == "rolled back":
            versions.add(record.previous)
        versions.discard(record.version)
    return versions
