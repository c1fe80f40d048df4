"""Configuration files whose values are watts, seconds and paths."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator

from wattpace.errors import InputError
from wattpace.files.toml import read_toml
from wattpace.rack.checked import Checked
from wattpace.units import parse_seconds, parse_watts

Watts = Annotated[float, BeforeValidator(lambda text: parse_watts(text, "it"))]
Seconds = Annotated[float, BeforeValidator(lambda text: parse_seconds(text, "it"))]


class Settings(Checked):
    """The keys of one TOML file."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """The file's settings, with its paths taken from beside it."""
        keys = read_toml(path, "configuration")
        try:
            settings = cls(**keys)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        paths = {key: path.parent / value for key, value in settings if isinstance(value, Path)}
        return settings.model_copy(update=paths)
