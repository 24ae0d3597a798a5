"""The base class of configs. A config may contain other configs, and is read and written as flat settings."""

from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model, model_serializer, model_validator
from pydantic.fields import FieldInfo


def option(group: str, default: Any, description: str, **limits: Any) -> Any:
    """Return the field of one setting. `group` is its section in `--help` and in the reference."""
    return Field(default, description=description, json_schema_extra={"group": group}, **limits)


class Config(BaseModel):
    """A flat setting is passed to every nested config that declares a field of its name."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    @cache
    def get_components(cls) -> dict[str, type["Config"]]:
        """Return the classes of the directly nested configs, by field name."""
        types = {name: field.annotation for name, field in cls.model_fields.items()}
        return {name: type_ for name, type_ in types.items() if isinstance(type_, type) and issubclass(type_, Config)}

    @classmethod
    @cache
    def get_settings(cls) -> dict[str, FieldInfo]:
        """Return the flat fields, including those of nested configs."""
        settings: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            settings |= cls.get_components()[name].get_settings() if name in cls.get_components() else {name: field}
        return settings

    @classmethod
    def build_flat_model(cls) -> type[BaseModel]:
        """Return a model of the flat fields, for its JSON Schema."""
        fields: dict[str, Any] = {name: (field.annotation, field) for name, field in cls.get_settings().items()}
        return create_model(cls.__name__, __doc__=cls.__doc__, __config__=cls.model_config, **fields)

    @model_validator(mode="before")
    @classmethod
    def _nest_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        nested = {
            name: {key: values[key] for key in component.get_settings() if key in values}
            for name, component in cls.get_components().items()
        }
        return nested | {k: v for k, v in values.items() if k in cls.model_fields or k not in cls.get_settings()}

    @model_serializer
    def to_settings(self) -> dict[str, Any]:
        """Return the flat values. `model_dump` returns the same."""
        settings: dict[str, Any] = {}
        for name, value in self:
            settings |= value.to_settings() if isinstance(value, Config) else {name: value}
        return settings
