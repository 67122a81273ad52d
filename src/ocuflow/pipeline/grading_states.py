"""How far each task's grading has got, which `watch` asks in every `dvc repro` and so without pandas."""

from pathlib import Path

from sqlalchemy import func, select

from ocuflow.core.storage import fingerprint
from ocuflow.records.grading_tables import Grade, GradingTask
from ocuflow.records.store import open_records


def grading_states(root: Path) -> dict[str, str]:
    """Return a digest for each task that has grades, which changes with any new grade or setting."""
    totals = select(Grade.task, func.count(), func.max(Grade.id), func.max(Grade.graded_at)).group_by(Grade.task)
    with open_records(root).read() as session:
        settings = {row.task: row.settings for row in session.scalars(select(GradingTask))}
        return {task: fingerprint(numbers, settings.get(task)) for task, *numbers in session.execute(totals)}
