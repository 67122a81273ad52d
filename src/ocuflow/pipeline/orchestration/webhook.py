"""Posting events to the address in OCUFLOW_WEBHOOK_URL. This needs no Prefect, so commands can post too."""

import http.client
import json
import os
import urllib.request
from collections.abc import Callable

TIMEOUT_SECONDS = 10


def post_event(warn: Callable[[str], object], event: str, text: str, **details: object) -> bool:
    """Post an event to the webhook, and return whether there is one and it took the event."""
    url = os.environ.get("OCUFLOW_WEBHOOK_URL")
    if not url:
        return False
    body = json.dumps({"event": event, "text": text, **details}).encode()
    try:
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        warn(f"The webhook was not delivered ({type(error).__name__})")  # its address may hold a secret
        return False
    return True
