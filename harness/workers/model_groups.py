"""Groups the models of a real host by the requests that it builds for them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from turncheck.harness.workers.host_cache import load_cached
from turncheck.harness.workers.hosts import Host
from turncheck.harness.workers.jobs import ExecutionOptions
from turncheck.oracles.activity import track_activity
from turncheck.oracles.hosts.install import locate_host
from turncheck.oracles.hosts.releases import HostName
from turncheck.strategies.generation.host_vocabulary import MODEL_PROBES
from turncheck.strategies.lanes import Lane, Messages, ShapeError, find_lane_by_api
from turncheck.strategies.model import vocabulary
from turncheck.strategies.model.cases import Batch, Case
from turncheck.strategies.model.notation import parse
from turncheck.strategies.model.rows import History, Row

#: The number of models per job, which bounds the size of a job and of its reply.
_MODELS_PER_JOB = 200
#: A host compacts the long conversations of a search for a model with a smaller context window.
_MIN_PREFERRED_WINDOW = 128_000


def _summarize_row(row: Row) -> Hashable:
    """Return what distinguishes the behavior of two models: the role, and each part's kind, markers and rewrites."""
    return row.role, tuple(
        (
            part.kind,
            tuple(vocabulary.GENERATED_MARKER.findall(part.text)),
            tuple(vocabulary.iter_rewritten_text_situations(part.text)),
            "\u200b" in part.text,
            bool(part.images),
        )
        for part in row.parts
    )


def _build_probe(notation: str, lane: Messages) -> History:
    """Return the history of `notation`, with the model ids of foreign turns changed so that no model wrote them."""
    return [
        entry if entry.get("model") in (None, lane.origin.model) else {**entry, "model": f"{entry['model']}-0101"}
        for entry in parse(notation, lane)
    ]


def _sort_by_typicality(names: Sequence[str], host: Host, vendors: Counter[str]) -> list[str]:
    """Return `names` with the default model first, then the large models of the most frequent of `vendors`."""

    def rank_model(name: str) -> tuple[object, ...]:
        record = host.get_case_record({"model": name})
        is_small = (record.get("contextWindow") or 0) < _MIN_PREFERRED_WINDOW
        vendor_rank = -vendors[record["provider"]]
        return name != host.model_name, is_small, vendor_rank, not record.get("reasoning"), name.count("/"), name

    return sorted(names, key=rank_model)


def _iter_behaviors(host: Host, names: Sequence[str]) -> Iterator[tuple[str, Hashable]]:
    """Yield (name, behavior) for each of the models `names` for which `host` builds every probe request."""
    probes = [_build_probe(notation, host.messages) for notation in MODEL_PROBES]
    host.load_models(names)
    batch = Batch.from_cases(Case(probe, {"model": name}) for name in names for probe in probes)
    batch, model_column = host.apply_models(batch)
    job = host.build_job(batch.pool, batch.histories, ExecutionOptions(copy_inputs=False), model_column=model_column)
    reply = host.runner.submit_job(job)()
    summarize_entry = cache(lambda index: _summarize_row(host.output_lane.parse_entry(reply.get_entry(index))))
    for index, name in enumerate(names):
        outputs = reply.outputs[index * len(probes) : (index + 1) * len(probes)]
        if len(outputs) == len(probes) and all(isinstance(output, list) for output in outputs):
            with suppress(ShapeError):
                yield name, tuple(tuple(map(summarize_entry, output)) for output in outputs)


def probe_model_groups(name: HostName, lane: Lane, root: Path) -> list[list[str]]:
    """Return the models of the host's catalog that use `lane`, grouped by their API and their requests for the probes.

    The default model's group is first, and the others follow by size. A group starts with its most typical model.
    """
    with ExitStack() as stack, track_activity(f"probing the models of {name}, once for this release"):
        host = Host(str(name), lane, stack, root=root)
        catalog = host.list_models()
        api_by_model = {
            model: api
            for model, api in catalog.items()
            if (model_lane := find_lane_by_api(api)) and (model_lane is lane or isinstance(lane, Messages))
        }
        names, groups = [*dict.fromkeys([host.model_name, *api_by_model])], dict[Hashable, list[str]]()
        for start in range(0, len(names), _MODELS_PER_JOB):
            for model, behavior in _iter_behaviors(host, names[start : start + _MODELS_PER_JOB]):
                api = None if isinstance(lane, Messages) else api_by_model[model]
                groups.setdefault((api, behavior), []).append(model)
        # A gateway puts the vendor's name before the id of a model, as in `openrouter/deepseek/…`.
        vendors = Counter(model.split("/")[1] for model in catalog if model.count("/") > 1)
        sorted_groups = [_sort_by_typicality(group, host, vendors) for group in groups.values()]
        return sorted(sorted_groups, key=lambda group: (group[0] != host.model_name, -len(group), group))


def load_alternative_models(name: HostName, lane: Lane, root: Path) -> tuple[str, ...]:
    """Return one model from each group of `probe_model_groups` but the default model's."""
    key = lane.name, lane.models, MODEL_PROBES
    groups = load_cached(name, locate_host(name, root), key, lambda: probe_model_groups(name, lane, root))
    return tuple(group[0] for group in groups[1:])
