"""Reads a Compose file that has one service. A key that would have no effect here is refused."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values

from ._containers import Build, Container

_SERVED = (
    *("build", "command", "cpus", "deploy", "entrypoint", "environment", "image", "mem_limit"),
    *("network_mode", "pids_limit", "pull_policy", "user", "working_dir"),
)
# A sandbox always has an init, lasts with no terminal or stdin, and shows its ports to its own commands.
_MET_ALREADY = ("expose", "init", "stdin_open", "stop_grace_period", "tty")
_REFERENCE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?:(:?[-?+])|(?=\})))?")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as they are written. YAML 1.1 would make 3.1 of `3.10`, and a number of `10:20`."""


for _kind in ("bool", "float", "int", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", _TextLoader.construct_yaml_str)


def load(file: Path, variables: Mapping[str, str]) -> Any:
    """Fills in `${…}` from `variables`, or else the environment, or else a `.env` beside the file."""
    beside = {name: value for name, value in dotenv_values(file.with_name(".env")).items() if value}
    return _filled(yaml.load(file.read_text(), _TextLoader), {**beside, **os.environ, **variables})


def _filled(value: Any, variables: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(each, variables) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, variables) for each in value]
    return _expanded(value, variables) if isinstance(value, str) else value


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    done = ""
    while found := _REFERENCE.search(text):
        dollar, bare, braced, operator = found.groups()
        done, text = done + text[: found.start()], text[found.end() :]
        if braced:
            word, text = _up_to_closing_brace(text)
            done += _value_of(braced, operator or "-", word, variables)
        elif bare:
            done += variables.get(bare, "")
        elif not dollar and text.startswith("{"):
            raise ValueError(f"Compose has no substitution like ${text}. For a plain $, write $$")
        else:
            done += "$"
    return done + text


def _up_to_closing_brace(text: str) -> tuple[str, str]:
    depth = 1
    for index, character in enumerate(text):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if depth == 0:
            return text[:index], text[index + 1 :]
    raise ValueError(f"a ${{ in the Compose file is not closed, before {text!r}")


def _value_of(name: str, operator: str, word: str, variables: Mapping[str, str]) -> str:
    is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
    if operator.endswith("+"):
        return _expanded(word, variables) if is_set else ""
    if is_set:
        return variables[name]
    if operator.endswith("?"):
        raise ValueError(f"the Compose file needs the variable {name}: {word}")
    return _expanded(word, variables)


def only_service(document: Any) -> tuple[str, dict[str, Any]]:
    services = _section(document, "", ("name", "services", "version")).get("services")
    if not services or not isinstance(services, dict):
        raise ValueError("the Compose file has no service")
    if len(services) > 1:
        raise ValueError(
            f"Pinfold runs one service, and the Compose file has {len(services)}: {', '.join(services)}. "
            "Start the others from that one's entrypoint, or run this task on Docker"
        )
    [(name, service)] = services.items()
    return name, _section(service, f"services.{name}.", (*_SERVED, *_MET_ALREADY))


def container_of(service: Mapping[str, Any], folder: Path) -> Container:
    """Relative paths start at `folder`. `x-pinfold` has further keywords for the sandbox."""
    if not service.get("image") and not service.get("build"):
        raise ValueError("the Compose file's service needs an image or a build")
    pull_policy = _one_of(service, "pull_policy", ("missing", "if_not_present", "never", "build"))
    network_mode = _one_of(service, "network_mode", ("none", "host", "bridge"))
    given = {
        "cwd": service.get("working_dir"),
        "env": _variables(service.get("environment")),
        "network": None if network_mode == "bridge" else network_mode,
        "user": service.get("user"),
    }
    own = dict(service.get("x-pinfold") or {})
    own["limits"] = _limits(service) | {key: _number(each) for key, each in own.get("limits", {}).items()}
    return Container(
        image=service.get("image"),
        build=_build(service["build"], folder) if service.get("build") else None,
        may_pull=pull_policy != "never" and str(service.get("x-local")).lower() != "true",
        entrypoint=_words(service.get("entrypoint")),
        command=_words(service.get("command")),
        options={key: value for key, value in given.items() if value} | own,
    )


def _section(value: Any, where: str, known: Collection[str]) -> dict[str, Any]:
    """Compose itself ignores the keys that start with `x-`."""
    if not isinstance(value, dict) and value is not None:
        raise ValueError(f"{where.rstrip('.') or 'the top'} of the Compose file must be a mapping")
    section = {key: each for key, each in (value or {}).items() if each is not None}
    if unknown := [f"{where}{key}" for key in section if key not in known and not key.startswith("x-")]:
        raise ValueError(
            f"Pinfold does not serve the Compose file's {', '.join(unknown)}. "
            "Remove what the task can do without, or run it on Docker"
        )
    return section


def _one_of(service: Mapping[str, Any], key: str, served: Collection[str]) -> str | None:
    value: str | None = service.get(key)
    if value and value not in served:
        raise ValueError(f"Pinfold does not serve the Compose file's {key}: {value}. Use {', '.join(served)}")
    return value


def _words(value: str | list[str] | None) -> list[str] | None:
    return shlex.split(value) if isinstance(value, str) else value


def _variables(value: list[str] | dict[str, str | None] | None) -> dict[str, str]:
    """A name with no value takes this program's, if there is one."""
    if isinstance(value, list):
        parts = (each.partition("=") for each in value)
        value = {name: text if equals else None for name, equals, text in parts}
    found = {name: os.environ.get(name) if text is None else text for name, text in (value or {}).items()}
    return {name: text for name, text in found.items() if text is not None}


def _build(value: str | dict[str, Any], folder: Path) -> Build:
    known = ("args", "context", "dockerfile", "target")
    build = _section({"context": value} if isinstance(value, str) else value, "build.", known)
    context = folder / build.get("context", ".")
    if not context.is_dir():
        raise ValueError(f"the Compose file's build.context must be a folder, and {context} is not")
    dockerfile = context / build.get("dockerfile", "Dockerfile")
    return Build(context, dockerfile, _variables(build.get("args")), build.get("target"))


def _limits(service: Mapping[str, Any]) -> dict[str, float]:
    resources = _section(service.get("deploy"), "deploy.", ("resources",)).get("resources")
    limits = _section(resources, "deploy.resources.", ("limits",)).get("limits")
    limits = _section(limits, "deploy.resources.limits.", ("cpus", "memory", "pids"))
    given = {
        "cpus": limits.get("cpus") or service.get("cpus"),
        "memory_bytes": limits.get("memory") or service.get("mem_limit"),
        "pids": limits.get("pids") or service.get("pids_limit"),
    }
    return {key: _number(value) for key, value in given.items() if value}


def _number(value: object) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])i?)?b?", str(value).lower())
    if not found or not float(found[1]):
        raise ValueError(f"a limit in the Compose file must be above 0, as in 1.5 or 512m, and not {value}")
    if found[2]:
        return int(float(found[1]) * 1024 ** ("kmgt".index(found[2]) + 1))
    return float(found[1]) if "." in found[1] else int(found[1])
