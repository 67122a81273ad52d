"""Naming the source of each photograph. Cameras are kept on record, so that their names stay from week to week."""

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from ocuflow.inference.cameras import describe
from ocuflow.inference.sources import MIN_IMAGES, RADIUS, UNCLEAR, find_cameras
from ocuflow.records.monitoring_tables import Camera
from ocuflow.records.store import Records

MAX_CAMERAS = 200  # of a task
SAMPLE = 3000  # the latest signatures of no known camera, among which new ones are sought
CHUNK = 50_000


def name_cameras(records: Records, task: str, signatures: np.ndarray, modality: str) -> np.ndarray:
    """Return the name of each signature's camera, and record those that are new. The rows come oldest first."""
    with records.read() as session:
        cameras = _recorded(session, task)
    names = match_cameras(cameras, signatures)
    for _ in range(MAX_CAMERAS):
        is_unclear = names == UNCLEAR
        new = discover_cameras(cameras, signatures[is_unclear], modality)
        if not new:
            break
        with records.write() as session:
            if list(_recorded(session, task)) == list(cameras):  # or another process has just recorded its own
                session.add_all(Camera(task=task, name=name, signature=centre) for name, centre in new.items())
            cameras = _recorded(session, task)
        names[is_unclear] = match_cameras(cameras, signatures[is_unclear])
    return names


def match_cameras(cameras: dict[str, np.ndarray], signatures: np.ndarray) -> np.ndarray:
    """Return the name of the oldest camera that each signature is near, so that a later one takes none away."""
    choices = np.array([*cameras, UNCLEAR], object)
    centres = np.array(list(cameras.values()), np.float32).reshape(len(cameras), signatures.shape[1])
    chosen = np.empty(len(signatures), int)
    for start in range(0, len(signatures), CHUNK):
        part = signatures[start : start + CHUNK]
        is_near = (part**2).sum(axis=1)[:, None] + (centres**2).sum(axis=1) - 2 * part @ centres.T < RADIUS**2
        chosen[start : start + CHUNK] = np.column_stack([is_near, np.ones(len(part), bool)]).argmax(axis=1)
    return choices[chosen]


def discover_cameras(cameras: dict[str, np.ndarray], signatures: np.ndarray, modality: str) -> dict[str, np.ndarray]:
    """Return the typical signatures of the cameras among pictures of no known one, under names that are not taken."""
    latest = signatures[-SAMPLE:]
    if len(latest) < MIN_IMAGES:
        return {}
    found = find_cameras(latest, modality)
    new: dict[str, np.ndarray] = {}
    for group in dict.fromkeys(found[found != UNCLEAR]):
        centre = np.median(latest[found == group], axis=0)
        description = describe(centre, modality)
        names = [description, *(f"{description} ({number})" for number in range(2, MAX_CAMERAS + 1))]
        if len(cameras) + len(new) < MAX_CAMERAS:
            new[next(name for name in names if name not in cameras and name not in new)] = centre
    return new


def _recorded(session: Session, task: str) -> dict[str, np.ndarray]:
    cameras = session.scalars(select(Camera).filter_by(task=task).order_by(Camera.id))
    return {camera.name: camera.signature for camera in cameras}
