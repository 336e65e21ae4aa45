"""Strict configuration: pydantic over YAML, with errors that a user can act on."""

import re
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from gammabridge.core.errors import GammabridgeError, suggest
from gammabridge.core.files import PathLike, existing_file
from gammabridge.core.registry import Registry

MAX_CONFIG_BYTES, MAX_CONFIG_VALUES = 1_000_000, 100_000


class Config(BaseModel):
    """An immutable set of options that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Any, origin: str = "") -> Self:
        """Validate `values`. `origin` names the file or option that they came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] not in ("value_error", "missing"):
                message += f", not {str(problem['input'])[:60]}"
            raise GammabridgeError(": ".join(filter(None, (origin, key, message)))) from None


def within(low: float, high: float) -> Any:
    """An annotation for a number that names the whole range when it refuses."""

    def check(value: float) -> float:
        if not low <= value <= high:
            raise ValueError(f"{value:g} is outside the supported range, {low:g} to {high:g}.")
        return value

    return AfterValidator(check)


def resolve_method(registry: Registry, choice: Any) -> dict[str, Any]:
    """Turn `name` or `{name: ..., option: ...}` into the name and every option's value."""
    options = dict(choice) if isinstance(choice, dict) else {"name": choice}
    name = options.pop("name", None)
    if not isinstance(name, str):
        raise ValueError(f"give the {registry.kind}'s name, alone or as 'name:' beside its options")
    try:
        return {"name": name, **registry[name].parse(options, name).model_dump(mode="json")}
    except GammabridgeError as error:
        raise ValueError(str(error)) from None


def method_config(registry: Registry, resolved: dict[str, Any]) -> Any:
    """The config object of a choice that `resolve_method` returned."""
    options = {key: value for key, value in resolved.items() if key != "name"}
    return registry[resolved["name"]].parse(options, resolved["name"])


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases can make a few lines stand for billions of values, or for themselves.
        waiting, count = [node], 0
        while waiting:
            part, count = waiting.pop(), count + 1
            if isinstance(part, yaml.CollectionNode):
                is_mapping = isinstance(part, yaml.MappingNode)
                waiting += [n for pair in part.value for n in pair] if is_mapping else part.value
            if count + len(waiting) > MAX_CONFIG_VALUES:
                raise yaml.YAMLError(f"it stands for over {MAX_CONFIG_VALUES:,} values")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        # PyYAML would keep the last of two equal keys without a word.
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"'{key.value}' is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-3 and 1e4 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def read_yaml(path: PathLike) -> dict[str, Any]:
    file = existing_file(path)
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise GammabridgeError(f"{file} is over 1 MB, too large for a config. Is it a data file?")
    return parse_yaml(file.read_bytes(), str(file))


def parse_yaml(content: str | bytes, origin: str) -> dict[str, Any]:
    try:
        values = yaml.load(content, _Loader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())
        raise GammabridgeError(f"{origin} is not valid YAML: {cause}") from None
    if not isinstance(values, dict | None):
        raise GammabridgeError(f"{origin} must hold 'key: value' lines.")
    return values or {}


def paths_beside(config_file: Path, entries: Any) -> list[Path]:
    """Paths in a config are relative to the config, and may hold `~` and wildcards."""
    paths: list[Path] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        path = (config_file.parent / Path(str(entry)).expanduser()).absolute()
        matches = (
            [] if path.exists() else Path(path.anchor).glob(str(path.relative_to(path.anchor)))
        )
        paths += sorted(matches) or [path]
    return paths
