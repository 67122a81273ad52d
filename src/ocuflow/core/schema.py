"""What the schemas of params.yaml and of stored results share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from ocuflow.core.errors import OcuflowError, suggest

# NaN if it could not be computed, which JSON holds as null.
MetricValue = Annotated[float, BeforeValidator(lambda value: float("nan") if value is None else value)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(str(key), cls.model_fields)}")
        return given


def parse(schema: type[Any], values: Any, where: str = "") -> Any:
    """Validate, and put the first fault in one line."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(str(part) for part in fault["loc"] if part != "[key]")
        found = "" if fault["type"] in ("value_error", "missing") else f", found {fault['input']!r}"
        message = fault["msg"].removeprefix("Value error, ")
        raise OcuflowError(f"{where}{key}{': ' if key else ''}{message}{found}") from None
