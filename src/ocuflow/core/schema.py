"""What the schemas of params.yaml and of stored results share."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from ocuflow.core.errors import OcuflowError, suggest

# NaN if it could not be computed, which JSON holds as null.
MetricValue = Annotated[float, BeforeValidator(lambda value: float("nan") if value is None else value)]


class Section(BaseModel):
    """A frozen group of settings, which suggests the nearest key for one that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(str(key), cls.model_fields)}")
        return given


def parse(schema: type[Any], values: Any, where: str = "") -> Any:
    """Return the validated values, or raise the first error in one line that starts with `where`."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        key = ".".join(str(part) for part in first["loc"] if part != "[key]")
        if key:
            message = f"{key}: {message}"
        if first["type"] not in ("value_error", "missing"):
            message += f", found {first['input']!r}"
        raise OcuflowError(where + message) from None
