"""What `--cfg` prints: a command's resolved settings, as YAML that `--config` reads back."""

from typing import Any

from vda_dist.config.nesting import flatten
from vda_dist.config.parsing import parse_config
from vda_dist.config.plain import to_plain, to_yaml
from vda_dist.config.sweep import describe, parse_sweep
from vda_dist.config.values import Settings, literal

_BETWEEN_DOCUMENTS = "---\n"


def of_training(settings: Settings) -> str:
    """Return the YAML of one run's settings."""
    return to_yaml(to_plain(parse_config(settings)))


def of_sweep(files: Settings, given: Settings) -> str:
    """Return one YAML document for each run of a sweep, under a comment that says which run it is."""
    documents = []
    for run in parse_sweep(files, given):
        title = " ".join(describe(run.labels).split())
        documents.append(f"# {title}\n{to_yaml(to_plain(run.config))}")
    return _BETWEEN_DOCUMENTS.join(documents)


def of_search(settings: Settings) -> str:
    """Return the YAML of the values that all trials share. Those that vary between trials are left out."""
    from vda_dist.search.definition import parse_search

    search = parse_search(settings)
    baseline, *searched = (flatten(to_plain(config)) for config in search.defaults.values())
    shared = {key: value for key, value in baseline.items() if all(config.get(key) == value for config in searched)}
    given = {key: config[key] for config in (baseline, *searched) for key in config if key in settings}
    varied = {"method.name", *(key for space in search.spaces.values() for key in space)}
    nested: dict[str, Any] = {"validation": literal(search.validation)}
    for key, value in (shared | given).items():
        belongs_to_method = key.partition(".")[0] in ("method", "parts")
        if key in varied or (belongs_to_method and key not in given):
            continue
        *section_names, name = key.split(".")
        section = nested
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[name] = literal(value)
    methods = [] if search.optional else list(search.spaces)  # A method that is named is no longer optional.
    return to_yaml(nested | {"search": to_plain(search.settings) | {"methods": methods}})


def of_bench(settings: Settings) -> str:
    """Return the YAML of a training command's settings, with a section for the benchmark's."""
    from vda_dist.jobs.bench import parse_bench

    config, bench_settings = parse_bench(settings)
    return to_yaml(to_plain(config) | {"bench": to_plain(bench_settings)})
