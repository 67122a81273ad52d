"""Makes the files of flows/ importable as `ocuflow.flows.NAME`, from a checkout and from a wheel alike.

Deployments name their flow by that module path, so each worker finds it in its own installation.
"""

from ocuflow.core.storage import TEMPLATE

__path__ = [str(TEMPLATE / "flows")]
