"""Host oracles: a built-in model or a real host, each in a dedicated worker."""

import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, cached_property, partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from turncheck.harness.workers import isolation
from turncheck.harness.workers.candidates import build_load_error, start_bun_process, start_python_process
from turncheck.harness.workers.host_cache import load_vocabulary
from turncheck.harness.workers.jobs import ExecutionOptions, Job, Reply
from turncheck.harness.workers.runners import Runner, Worker
from turncheck.harness.workers.scratch_home import build_isolated_environment, create_code_cache
from turncheck.harness.workers.watchdog import create_scratch_directory
from turncheck.oracles import models
from turncheck.oracles.hosts import releases
from turncheck.oracles.hosts.install import InstalledHost, locate_host
from turncheck.oracles.hosts.registry import HOSTS
from turncheck.strategies.errors import TurncheckError
from turncheck.strategies.lanes import Lane, Messages, Origin, find_lane_by_api
from turncheck.strategies.lanes.host import HostVocabulary
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.model_params import get_case_model
from turncheck.strategies.model.rows import Entry, History, Json
from turncheck.strategies.model.vocabulary import TOOL_NAMES

_HOST_TIMEOUT_SECONDS = 30


def build_driver_options(family: str, installed: InstalledHost, lane: Lane) -> Entry:
    """Return the `HostOptions` of `host.ts` for `installed` on `lane`, without `baseUrl`."""
    return {
        "family": family,
        "folder": str(installed.directory),
        "package": installed.package,
        "aiPackage": HOSTS[family].ai_package,
        "pipelineModule": str(HOSTS[family].directory / "pipeline.ts"),
        "sessionModule": str(HOSTS[family].directory / "session.ts"),
        **HOSTS[family].driver_options,
        "entryPoints": releases.get_entry_points(family, installed.version),
        "models": lane.models,
        "wire": lane.name != "messages",
        "cold": False,
        "prompt": models.SYSTEM_PROMPT,
        "tools": TOOL_NAMES,
    }


class HostModule(NamedTuple):
    """The module that runs a real host."""

    path: str = "host.ts"
    options: Mapping[str, Json] = {}
    #: The name, for error messages, of what the driver loads in addition to the host.
    extension_label: str = ""
    #: If not None, the process is isolated, and can write to these directories besides its scratch directories.
    writable_directories: Sequence[Path] | None = None
    #: Takes the scratch directory, the options and the environment, and returns the environment to use.
    prepare_environment: Callable[[Path, Entry, dict[str, str]], dict[str, str]] | None = None


class Host:
    """One host on one lane. A case runs on `model` unless its params name another."""

    runner: Runner

    def __init__(
        self,
        name: str,
        lane: Lane,
        stack: ExitStack,
        *,
        model: str | None = None,
        cold: bool = False,
        live: bool = False,
        root: Path = Path(),
        module: HostModule = HostModule(),  # noqa: B008
        timeout: float = _HOST_TIMEOUT_SECONDS,
        lenient: bool = False,
    ) -> None:
        """Start the worker for the host `name`.

        If `live` is True, requests include the content that the host's session adds. If `lenient` is True, the lane's
        default model replaces a `model` that is not in the catalog.
        """
        self.name = releases.parse_host_name(name)
        self.lane = lane
        self.cold = cold
        self._live = live
        self._installed: InstalledHost | None = None
        self._records: dict[str, Entry] = {}
        self._input_lanes: dict[Origin, Messages] = {}
        self.built_in = (models.LIVE_MODELS if live else models.MODELS)[self.name.family]
        is_known_model = not lenient or self.name.version or model in models.load_catalogue(self.name.family)
        self._requested_models = [model] if model and is_known_model else []
        self._requested_models += lane.models if lenient or not model else ()
        if model and "/" not in model:
            raise TurncheckError(
                f"the model {model!r} names no provider", "write it as PROVIDER/ID, such as openai/gpt-5.4"
            )
        if self.name.version:
            self._open_real_host(stack, root, module, timeout)
            return
        self.version = self.built_in.version
        if lane.name not in models.MODELLED_LANES:
            hint = f"use the real host: --oracle {self.name}@{self.version}"
            raise TurncheckError(f"the built-in {self.name} oracle does not cover the {lane.name} lane", hint)
        spec = {
            "module": models.__name__,
            "name": "create_builtin_driver",
            "path": [],
            "options": [self.name.family, lane.name, cold, live],
        }
        self.runner = Worker(partial(start_python_process, spec, root), partial(build_load_error, name, ""), timeout)
        stack.callback(self.runner.close)

    def _open_real_host(self, stack: ExitStack, root: Path, module: HostModule, timeout: float) -> None:
        installed = self._installed = locate_host(self.name, root)
        self.version = installed.version
        scratch = stack.enter_context(create_scratch_directory("turncheck-home-"))
        # Bind without listening, which reserves the port and refuses every connection.
        reserved_socket = stack.enter_context(socket.socket())
        reserved_socket.bind(("127.0.0.1", 0))
        options = build_driver_options(self.name.family, installed, self.lane) | {
            "models": self._requested_models,
            "cold": self.cold,
            **(self.name.adapter.live_driver_options if self._live else {}),
            "baseUrl": f"http://127.0.0.1:{reserved_socket.getsockname()[1]}",
            "scratch": [str(scratch / "work"), str(scratch / "home")],
            **module.options,
        }
        module_path = str(files("turncheck.oracles.hosts") / module.path)
        spec = {"module": module_path, "options": options, "recording": options.get("recording")}
        environment = build_isolated_environment(scratch)
        environment = (
            module.prepare_environment(scratch, options, environment) if module.prepare_environment else environment
        )
        writable_directories = None
        if module.writable_directories is not None:
            isolation.print_warning_once()
            writable_directories = [scratch, create_code_cache(), *module.writable_directories]
        start_process = partial(start_bun_process, spec, scratch / "work", environment, writable_directories)
        hint = "" if module.extension_label else self._format_load_hint(installed)
        self.runner = Worker(
            start_process, partial(build_load_error, module.extension_label or str(self.name), hint), timeout
        )
        stack.callback(self.runner.close)

    def _format_load_hint(self, installed: InstalledHost) -> str:
        family, version = self.name.family, releases.parse_version(installed.version)
        if version < releases.parse_version(min_version := self.name.adapter.min_version):
            return f"{self.title} may be too old for turncheck; use {family}@{min_version} or newer"
        if version > releases.parse_version(self.built_in.version):
            return f"{self.title} may be too new for this turncheck, which knows {family}@{self.built_in.version}"
        is_local = self.name.version.startswith("local")
        return "" if is_local else f"if its files are damaged, delete {installed.directory.parents[2]}"

    @cached_property
    def model(self) -> Entry:
        """Return the model's record in the host's catalog. Raise `TurncheckError` if its API does not match `lane`."""
        if self.name.version:
            record: Entry = self.runner.wait_until_ready()["model"]
        else:
            record = models.get_model_record(self.name.family, self._requested_models[0])
        model_lane = find_lane_by_api(record["api"])
        if self.lane.name != "messages" and model_lane is not self.lane:
            hint = f"pass --lane {model_lane.name}, or another --model" if model_lane else "pass another --model"
            raise TurncheckError(
                f"the model {self._requested_models[0]} uses the {record['api']} API, not the {self.lane.name} lane",
                hint,
            )
        return record

    @property
    def model_name(self) -> str:
        return f"{self.model['provider']}/{self.model['id']}"

    def _call_function(self, name: str, *arguments: Json) -> Json:
        """Return the result of the driver's function `name`."""
        columns = [{"value": argument} for argument in arguments]
        job = Job([], columns, 1, ExecutionOptions(copy_inputs=False), function=name, bare=True)
        if "value" not in (output := self.runner.submit_job(job)().outputs[0]):
            raise TurncheckError(f"cannot read the catalog of {self.title}: {output.get('error') or output}")
        return output["value"]

    def list_models(self) -> dict[str, str]:
        """Return the API of each model in a real host's catalog, by name."""
        return dict(self._call_function("catalog"))

    def load_models(self, names: Iterable[str]) -> None:
        """Fetch the catalog records of `names` in one job. Raise `TurncheckError` if one is not a model of `lane`."""
        if not (missing_names := [name for name in dict.fromkeys(names) if name not in self._records]):
            return
        records = (
            self._call_function("models", missing_names)
            if self.name.version
            else [models.get_model_record(self.name.family, name) for name in missing_names]
        )
        for name, record in zip(missing_names, records, strict=True):
            if not record or (self.lane.name != "messages" and find_lane_by_api(record["api"]) is not self.lane):
                raise TurncheckError(
                    f"params.model={name!r} is not a model of {self.title} on the {self.lane.name} lane",
                    "if a saved repro or a baseline entry names it, delete that",
                )
            self._records[name] = record

    def get_case_record(self, params: Entry | None) -> Entry:
        """Return the catalog record of the model that a case with `params` runs on."""
        if (name := get_case_model(params)) is None:
            return self.model
        self.load_models([name])
        return self._records[name]

    def _get_input_lane(self, record: Entry) -> Messages:
        origin = Origin(record["api"], record["provider"], record["id"])
        if origin not in self._input_lanes:
            vocabulary = load_vocabulary(self.name, self._installed) if self._installed else HostVocabulary()
            self._input_lanes[origin] = Messages(self.name.adapter.dialect, origin, vocabulary)
        return self._input_lanes[origin]

    @cached_property
    def messages(self) -> Messages:
        """Return the lane of the host's input messages."""
        return self._get_input_lane(self.model)

    def apply_models(self, batch: Batch) -> tuple[Batch, Entry]:
        """Return `batch` with the default model's turns written by each case's model, and the column of the records."""
        names = [*map(get_case_model, batch.params)]
        if not any(names):
            return batch, {"value": self.model}
        self.load_models(filter(None, names))
        pick_by_name = {name: pick for pick, name in enumerate(dict.fromkeys(names))}
        records = [self._records[name] if name else self.model for name in pick_by_name]
        lanes, pool = [*map(self._get_input_lane, records)], [*batch.pool]

        @cache
        def convert_entry(index: int, pick: int) -> int:
            if (entry := self.messages.convert_origin(pool[index], lanes[pick])) is pool[index]:
                return index
            pool.append(entry)
            return len(pool) - 1

        picks = [*map(pick_by_name.__getitem__, names)]
        histories = [
            [convert_entry(index, pick) for index in history] if name else history
            for history, name, pick in zip(batch.histories, names, picks, strict=True)
        ]
        return Batch(pool, histories, batch.params), {"shared": records, "picks": picks}

    def apply_model(self, case: Case) -> History:
        """Return the history that `case` has on its model."""
        if get_case_model(case.params) is None:
            return case.history
        return self.apply_models(Batch.from_cases([case]))[0].get_case(0).history

    @property
    def output_lane(self) -> Lane:
        return self.messages if self.lane.name == "messages" else self.lane

    @property
    def title(self) -> str:
        return f"{self.name.family}@{self.version}"

    @property
    def description(self) -> str:
        host_description = f"the real {self.title}" if self.name.version else f"the built-in model of {self.title}"
        return f"{host_description}, for {self.model_name} on the {self.lane.name} lane"

    def build_job(
        self,
        pool: History,
        histories: list[list[int]],
        execution: ExecutionOptions,
        *,
        full_body: bool = False,
        model_column: Entry | None = None,
    ) -> Job:
        """Return a job that calls the host with `(messages, model)` for each of `histories`.

        If `full_body` is True, the reply contains full request bodies instead of only their histories.
        `model_column` comes from `apply_models`, and replaces the default model.
        """
        columns: list[Json] = [{"lists": histories}, model_column or {"value": self.model}]
        # On a wire lane, an entry that differs from an input only in its timestamp must remain distinct from it.
        return Job(
            pool,
            columns,
            len(histories),
            execution,
            self.lane.history_key,
            full_body,
            timeless=self.lane.name == "messages",
        )

    def submit_history(self, history: History) -> Callable[[], Entry]:
        """Submit `history` to the host, and return a function that blocks until the output is available."""
        execution = ExecutionOptions(copy_inputs=False, timeout=30 + len(history) / 300)
        pending = self.runner.submit_job(Job([], [{"value": history}, {"value": self.model}], 1, execution, bare=True))
        return lambda: pending().outputs[0]

    def convert_entries(self, entries: History, model: Entry) -> list[History]:
        """Return the host's conversion for `model` of each of `entries`, converted individually."""
        histories = [[index] for index in range(len(entries))]
        job = self.build_job(entries, histories, ExecutionOptions(), model_column={"value": model})
        reply: Reply = self.runner.submit_job(job)()
        return [reply.get_entries(output) if isinstance(output, list) else [] for output in reply.outputs]


def is_in_catalog(oracle: str, lane: Lane, model: str, root: Path) -> bool:
    with ExitStack() as stack:
        return model == Host(oracle, lane, stack, model=model, root=root, lenient=True).model_name
