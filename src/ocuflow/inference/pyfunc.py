"""The entry point for `mlflow.pyfunc.load_model` and `mlflow models serve`."""

from pathlib import Path

import pandas as pd

from ocuflow.inference.model import Model


class Served:
    """It takes files' contents, never their paths: a server must not open whatever a request names."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, model_input: pd.DataFrame, params: object = None) -> pd.DataFrame:
        names = model_input["name"] if "name" in model_input else range(len(model_input))
        results = self.model.read_all(map(bytes, model_input["image"]))
        table = self.model.table([str(name) for name in names], results)
        return table.astype(object).where(table.notna(), None)  # JSON has no NaN


def _load_pyfunc(data_path: str) -> Served:
    return Served(Model(Path(data_path)))
