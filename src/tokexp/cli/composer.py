"""Hydra's composition of conf/, the experiments and the schema."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import yaml
from hydra import version
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tokexp.cli.overrides import Overrides, parse_overrides
from tokexp.errors import InputError, import_extra, suggest
from tokexp.resources import CONF, EXPERIMENTS
from tokexp.settings.compose import GROUPS, default_values, require_key
from tokexp.sweep.launchers import EXTRAS


def experiment_files() -> dict[str, Path]:
    """The user's own ./experiments come last, and so win."""
    folders = (EXPERIMENTS, Path("experiments"))
    return {path.stem: path for folder in folders for path in sorted([*folder.glob("*.yml"), *folder.glob("*.yaml")])}


class Composer:
    def __init__(self, config_path: str | None = None, config_name: str | None = None, extra_dir: str | None = None):
        self.config_name = config_name or "config"
        version.setbase("1.3")
        OmegaConf.register_new_resolver("unique", lambda: secrets.token_hex(3), use_cache=True, replace=True)
        ConfigStore.instance().store("schema", default_values(), provider="tokexp")
        search_path = create_config_search_path(f"file://{Path(config_path or CONF).absolute()}")
        if extra_dir is not None:
            if not Path(extra_dir).is_dir():
                raise InputError(f"--config-dir {extra_dir} is not a folder.")
            search_path.prepend("command-line", f"file://{Path(extra_dir).absolute()}", SearchPathQuery("schema"))
        GlobalHydra.instance().clear()
        self.hydra = Hydra.create_main_hydra2("tokexp", search_path)
        self._parser = OverridesParser.create(self.hydra.config_loader)
        self._groups = {"experiment", *self.hydra.config_loader.list_groups("")}
        self._broken_experiments: dict[str, InputError] | None = None

    def register_experiments(self) -> dict[str, InputError]:
        """Returns those that do not load: each is an error only when asked for."""
        if self._broken_experiments is None:
            self._broken_experiments = {}
            for name, path in experiment_files().items():
                try:
                    node = OmegaConf.load(path)
                    if not isinstance(node, DictConfig):
                        raise ValueError("it must map keys to values")
                    ConfigStore.instance().store(name, node, "experiment", package="_global_", provider="tokexp")
                except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
                    self._broken_experiments[name] = InputError(f"Cannot read {path}: {error}")
        return self._broken_experiments

    def is_group(self, key: str) -> bool:
        return key in self._groups

    def parse(self, lines: Sequence[str]) -> Overrides:
        """Also checks each key and each group's choice, since Hydra's own errors name no fix."""
        if any("experiment" in line.partition("=")[0] for line in lines):
            self.register_experiments()
        overrides = parse_overrides(lines, self._parser)
        for key, axis in overrides.axes.items():
            if key in GROUPS and not self.is_group(key):
                raise InputError(f"The folder of --config-path has no group {key}. Leave out one of the two.")
            if not self.is_group(key):
                require_key(key)
                continue
            for choice in axis.values:
                self._require_option(key, str(choice))
        for key, _, choice in (line.partition("=") for line in overrides.for_hydra):
            if key == "hydra/launcher" and choice in EXTRAS:
                plugin = f"hydra_plugins.hydra_{choice.partition('_')[0]}_launcher"
                import_extra(plugin, EXTRAS[choice], f"hydra/launcher={choice}")
            elif key == "hydra/launcher":
                self._require_option(key, choice)
        return overrides

    def compose(self, lines: Sequence[str]) -> DictConfig:
        try:
            return self.hydra.config_loader.load_configuration(self.config_name, list(lines), RunMode.MULTIRUN)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            lines = "\n".join(str(part) for part in (error, error.__cause__) if part).strip().splitlines()
            raise InputError("\n".join(lines[:6])) from None

    def _require_option(self, group: str, choice: str) -> None:
        if group == "experiment" and choice in self.register_experiments():
            raise self.register_experiments()[choice]
        options = self.hydra.config_loader.get_group_options(group)
        if choice not in options:
            raise InputError(f"There is no {group}={choice}. {suggest(choice, options)}")
