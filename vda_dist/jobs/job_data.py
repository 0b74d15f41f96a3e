"""The data that a job's settings name, and its classes."""

from vda_dist.config.schema import Config
from vda_dist.core.errors import UserError, suggest
from vda_dist.core.storage import Location
from vda_dist.data.domains import kind_of
from vda_dist.data.inputs import DataInput
from vda_dist.data.labelled import few_of_each_class, find_labelled
from vda_dist.data.named_inputs import class_map_of, named_inputs
from vda_dist.data.sources.class_map import ClassMap
from vda_dist.data.sources.listing import Selection
from vda_dist.data.sources.tables import loosely
from vda_dist.jobs.timed_sources import with_background, with_unlisted_recordings
from vda_dist.runs.folder import RunFolder
from vda_dist.runs.start import InitialRun
from vda_dist.search.folder import SearchFolder

_MAX_TARGET_LABELS = 10_000


def find_data(
    config: Config, validation: str | None, start: InitialRun | None = None, sources: dict[str, DataInput] | None = None
) -> dict[str, DataInput]:
    """Return each of a job's inputs by its role. A caller that has already found the `sources` passes them.

    A target's labels are read only for `lists.select_target`.
    """
    sources = sources or find_domains("source", config)
    lists = config.lists
    class_map = class_map_of(config)
    data = {role: with_background(source, config) for role, source in sources.items()}
    output = Location.parse(config.output) if config.output else None
    resumes = output is not None and (RunFolder(output).has_begun or SearchFolder(output).has_begun)
    for source in data.values():
        # A stored job has already taken these folders for its classes, so they are not suspected of being splits again.
        source.require_labels(known=source.content.classes if resumes else None)
    classes = classes_of(config, data, start)
    data |= find_domains("target", config)
    # Raw videos get the form that `vda evaluate` would give them.
    packing = next((data[role].packing for role in ("target", "source") if role in data), config.pack)
    if (lists.labels_per_class or lists.target_labels) and not config.target_labels:
        raise UserError("lists.labels_per_class and lists.target_labels choose among target_labels. Give that too.")
    for named in named_inputs("target_labels", config):
        labelled = find_labelled("target_labels", named.path, packing, named.selection, classes)
        data[named.role] = few_of_each_class(labelled, named.per_class, config.seed) if named.per_class else labelled
        _check_target_labels(data[named.role], config, classes)
    if config.test:
        test = Selection(lists.test, lists.test_split, class_map)
        data["test"] = find_labelled("test", config.test, packing, test, classes, config.open_set, "open_set=true")
    if validation:
        data["validation"] = find_labelled("validation", validation, packing, Selection(classes=class_map), classes)
    return with_unlisted_recordings(data, config)


def find_domains(kind: str, config: Config) -> dict[str, DataInput]:
    """Return the sources or the targets, by role."""
    return {
        named.role: DataInput.find(kind, named.path, config.pack, named.selection)
        for named in named_inputs(kind, config)
    }


def classes_of(config: Config, data: dict[str, DataInput], start: InitialRun | None = None) -> list[str]:
    """Return the sources' classes or, with no source, those of the model that the run starts from or of `classes`."""
    sources = [given for role, given in data.items() if kind_of(role) == "source"]
    class_map = class_map_of(config)
    if sources:
        classes = _joined_classes(sources, class_map)
        origin = f"source: {sources[0].location}"
    else:
        classes = class_map.classes if class_map else []
        origin = "classes"
    if start and (not classes or set(classes) == set(start.saved.classes)):
        classes = start.saved.classes
    elif start and not sources:
        raise UserError(
            f"classes: {start.location} has other classes, and with no source it cannot learn new ones. "
            "To rule some of its own out, use target_classes."
        )
    if len(classes) < 2:
        raise UserError(
            f"{origin} has only the class '{classes[0]}'. Give two or more. For a model of events, give the original "
            "recordings with a list that times it, and do not set task=clips."
        )
    for name in config.target_classes or ():
        if name not in classes:
            raise UserError(f"target_classes: '{name}' is not one of the classes.{suggest(name, classes)} Correct it.")
    background = config.background
    if background is not None and background not in classes:
        raise UserError(
            f"background: '{background}' is not one of the classes.{suggest(background, classes)} Correct it."
        )
    if config.finds_events and config.target_classes and background not in config.target_classes:
        raise UserError(f"target_classes rules out '{background}', so every window would be an event. Add that class.")
    return classes


def _joined_classes(sources: list[DataInput], class_map: ClassMap | None) -> list[str]:
    """Return every class that any source has, and refuse two spellings of one name."""
    spellings: dict[str, tuple[str, DataInput]] = {}
    for source in sources:
        for name in source.content.classes:
            first_name, first_source = spellings.setdefault(loosely(name), (name, source))
            if first_name != name:
                raise UserError(
                    f"source: '{first_name}' of {first_source.location} and '{name}' of {source.location} look like "
                    "one class. Spell them alike, or join them in a class map."
                )
    names = [name for name, _ in spellings.values()]
    if class_map:
        class_map.require_all(names, sources[0].location)
        return class_map.classes
    return sorted(names) if len(sources) > 1 else names


def _check_target_labels(labelled: DataInput, config: Config, classes: list[str]) -> None:
    count = labelled.count
    if count > _MAX_TARGET_LABELS:
        raise UserError(
            f"target_labels: {labelled.location} has {count} videos, and the limit is {_MAX_TARGET_LABELS}. "
            "Give that many as one more source: source=[a,b]."
        )
    for name in labelled.content.classes:
        if config.target_classes and name in classes and name not in config.target_classes:
            raise UserError(
                f"target_labels has videos of '{name}', which target_classes rules out. Correct one of them."
            )
