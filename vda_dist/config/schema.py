"""The type, range and default of every key. Files in `configs/` hold a method's or a backbone's own."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from vda_dist.core.errors import UserError

Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Portion = Annotated[float, Field(gt=0, le=1)]
Rule = Literal[
    "referee", "combined", "class_ami", "neighbours", "reverse", "source_accuracy", "information", "bnm", "agreement"
]
Codec = Literal["h264", "vp9"]
MAX_DOMAINS = 64


def _alone_if_one(paths: tuple[str, ...]) -> str | tuple[str, ...]:
    return paths[0] if len(paths) == 1 else paths


Paths = str | Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_DOMAINS), AfterValidator(_alone_if_one)]


def _in_usual_order(streams: object) -> object:
    """`flow` means `[flow]`, and `[flow, rgb]` means `[rgb, flow]`."""
    names = [streams] if isinstance(streams, str) else streams
    return sorted(set(map(str, names)), reverse=True) if isinstance(names, list | tuple) else names


Streams = Annotated[tuple[Literal["rgb", "flow"], ...], Field(min_length=1), BeforeValidator(_in_usual_order)]


def each_of(paths: Paths | None) -> tuple[str, ...]:
    """The paths of a key that may have none, one or several."""
    return paths if isinstance(paths, tuple) else (paths,) if paths else ()


class Section:
    """The base of every group of keys. It refuses unknown keys and numbers that are not finite."""

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class MethodSettings(Section):
    """The `method.*` keys. Each method is a subclass that adds its own, and its YAML file names that subclass."""

    name: str


@dataclass(frozen=True)
class Packing(Section):
    """The form in which videos are stored for training."""

    codec: Codec = "h264"
    short_side: Annotated[int, Field(ge=64, le=1088, multiple_of=16)] = 256
    frame_rate: Annotated[float, Field(ge=0.1, le=1000)] = 30.0  # Of folders of frames
    # Whether a video keeps its own packets where it can. configs/config.yaml sets "auto", which a job replaces when it
    # starts. What was stored without this key was encoded. No window of a recording depends on it, so `repr` omits it.
    copy: bool | Literal["auto"] = field(default=False, repr=False)

    @property
    def encoding(self) -> tuple[Codec, int, float]:
        """The settings that decide an encoded video's bytes. Stored fingerprints and cache keys are made from them."""
        return self.codec, self.short_side, self.frame_rate


@dataclass(frozen=True)
class Lists(Section):
    """A list for each role's folder, and the part of it that is meant."""

    source: Paths | None = None
    target: Paths | None = None
    test: str | None = None
    source_split: str | None = None
    target_split: str | None = None
    test_split: str | None = None
    select_target: bool = False
    target_labels: Paths | None = None
    target_labels_split: str | None = None
    labels_per_class: Count | None = None  # Of each `target_labels`, the seed draws this many videos a class.


@dataclass(frozen=True)
class Sampling(Section):
    """A video is cut into `clips` segments, and each gives one clip of `frames` frames."""

    clips: Count = 5
    frames: Count = 1
    stride: Count = 1
    size: Annotated[int, Field(ge=16, le=1024)] = 224
    fit: Literal["crop", "stretch"] = "crop"
    min_crop: Portion = 0.75
    flip: bool = True
    apart: bool = True  # Whether each clip stays inside its segment, in a video that has room for that


@dataclass(frozen=True)
class BackboneConfig(Section):
    """Which network turns clips into feature maps, and how much of it learns."""

    name: str = ""
    family: str = "timm"
    architecture: str = ""
    weights: str = "pretrained"
    frozen: bool | str = True
    views: Count = 2
    lr_scale: Positive = 0.1
    lora: Annotated[int, Field(ge=1, le=1024, strict=True)] | None = None  # The rank of adapters that learn instead
    precision: Literal["auto", "fp32", "tf32", "bf16"] = "auto"  # Of the frozen layers' arithmetic


@dataclass(frozen=True)
class Flow(Section):
    """How the stream `flow` is estimated, which network it goes into, and how it joins `rgb`."""

    estimator: Literal["dis", "raft"] = "dis"
    raft_weights: str = "pretrained"
    size: Annotated[int, Field(ge=32, le=512, multiple_of=8)] = 128  # Frames are squeezed to this square for it.
    gap: Annotated[int, Field(ge=1, le=64, strict=True)] = 2  # Frames between the two that are compared
    steady: bool = True  # Whether the camera's motion is taken out
    bound: Positive = 20.0  # The largest motion that is told apart, in pixels of a picture whose short side is 256
    architecture: str | None = None  # With `weights`, where its network differs from the backbone
    weights: str | None = None
    fusion: Literal["features", "scores"] = "features"


@dataclass(frozen=True)
class Masks(Section):
    """Where a method that needs them gets its person boxes: from `detector`, or from the file `boxes`."""

    detector: str = "facebook/detr-resnet-50"
    label: str = "person"
    key_frames: Annotated[int, Field(ge=1)] = 5  # configs/config.yaml makes it follow `sampling.clips`.
    size: Annotated[int, Field(ge=32, le=1344)] = 224
    min_score: Share = 0.5
    precision: Literal["auto", "fp32"] = "auto"  # Of the detector's arithmetic
    boxes: str | None = None


@dataclass(frozen=True)
class ModelConfig(Section):
    """The sizes of the layers on top of the backbone."""

    hidden: Count = 256
    dropout: Share = 0.5


@dataclass(frozen=True)
class Parts(Section):
    """What any method can switch on."""

    motion: Annotated[float, Field(ge=0, le=10)] = 0.0
    motion_version: Annotated[int, Field(ge=1, le=2, strict=True)] = 2
    standardise: Literal["none", "source", "domain"] = "none"
    refresh_centres: bool = True
    self_training: Annotated[int, Field(ge=0, le=100, strict=True)] = 0
    keep: Portion = 0.5
    confidence: Share = 0.0
    label_weight: Annotated[float, Field(gt=0, le=100)] = 1.0  # Of `target_labels`

    @property
    def streams(self) -> dict[str, float]:
        """The weight of each input stream that is added to the backbone's, by the name of its key."""
        return {"motion": self.motion} if self.motion else {}

    @property
    def standardises(self) -> bool:
        """Added streams are always standardised, as their scale has nothing to do with the backbone's."""
        return self.standardise != "none" or bool(self.streams)


@dataclass(frozen=True)
class Train(Section):
    """The length of a run, its batches and its optimiser."""

    steps: Count | None = None
    epochs: Positive = 30
    min_steps: Count = 400
    batch_size: Count = 32
    balance: bool = False
    accumulation: Count = 1
    optimizer: Literal["adamw", "sgd", "nesterov"] = "adamw"
    lr: Positive = 1e-3
    discriminator_lr_scale: Positive = 1.0  # Of the discriminators behind gradient reversal
    momentum: Share = 0.9
    weight_decay: NonNegative = 1e-2
    max_grad_norm: NonNegative = 5.0
    schedule: Literal["cosine", "constant", "inverse", "step"] = "cosine"
    milestones: tuple[Share, ...] = (0.5, 0.75)
    warmup: Share = 0.05
    validation_share: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    checkpoint_every: Count = 200
    log_every: Count = 10


def _rising(pair: tuple[int, int]) -> tuple[int, int]:
    return min(pair), max(pair)


@dataclass(frozen=True)
class Cluster(Section):
    """Where the workers run, how many there are, and what happens when one is lost."""

    launcher: Literal["auto", "ray", "inline"] = "auto"
    workers: Count | Annotated[tuple[Count, Count], AfterValidator(_rising)] | Literal["auto"] = "auto"
    # What a `train.batch_size` that is not given is multiplied by. A run records the number that it has chosen.
    batch_scale: Count | Literal["auto"] = "auto"
    scale_lr: bool = True  # Whether `train.lr` grows with that batch. It is false by default if `train.lr` is given.
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cpus_per_worker: Count | None = None
    autoscale: bool = False
    restarts: Annotated[int, Field(ge=0, strict=True)] = 3
    stall_seconds: Annotated[float, Field(ge=5)] = 540  # Before NCCL gives up, which names no rank.

    @property
    def fewest(self) -> int:
        return self._limits[0]

    @property
    def most(self) -> int:
        return self._limits[1]

    @property
    def _limits(self) -> tuple[int, int]:
        """An `auto` that no job has replaced means one worker, as it does for a search's trial."""
        if self.workers == "auto":
            return 1, 1
        return (self.workers, self.workers) if isinstance(self.workers, int) else self.workers


@dataclass(frozen=True)
class EngineConfig(Section):
    """The switches of DeepSpeed and torch that trade memory against speed."""

    zero: Annotated[int, Field(ge=0, le=3, strict=True)] = 0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    shard_above: Annotated[int, Field(ge=0)] = 100_000
    recompute: bool = False
    compile: bool = False
    offload: bool = False


@dataclass(frozen=True)
class Loader(Section):
    """How batches are decoded and loaded ahead."""

    decoder: Literal["auto", "dali", "pyav"] = "auto"
    prefetch: Count = 2


@dataclass(frozen=True)
class Metrics(Section):
    """Where the Prometheus endpoint listens."""

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 0
    discovery: str | None = None


def without_credentials(address: str) -> str:
    """The message leaves the address out, as it may be logged."""
    if re.search(r":.*[@?#]", address, re.DOTALL):
        raise UserError(
            "tracking.uri holds credentials or options, which would be written to the run's config. Give "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, in the environment."
        )
    return address


@dataclass(frozen=True)
class Tracking(Section):
    """The MLflow store that a run is also logged to, if any."""

    uri: Annotated[str, AfterValidator(without_credentials)] | None = None
    experiment: Annotated[str, Field(min_length=1, max_length=256)] = "vda_dist"


def default_cache() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("VDA_CACHE") or os.path.join(home, "vda_dist")


@dataclass(frozen=True)
class Config(Section):
    """Every setting of one run. docs/configuration.md describes the keys."""

    method: MethodSettings = field(default_factory=lambda: MethodSettings(""))
    source: Paths | None = None
    target: Paths | None = None
    target_labels: Paths | None = None
    test: str | None = None
    init: str | None = None  # A finished run to start from
    output: str = ""
    root: str | None = None
    classes: str | tuple[tuple[str, str], ...] | None = None
    class_descriptions: tuple[tuple[str, str], ...] | None = None  # Each class with what it looks like, in words
    target_classes: str | tuple[str, ...] | None = None
    target_window: Literal[0] | Annotated[float, Field(ge=0.2, le=1800)] | None = None  # Seconds; 0 cuts no recording
    background: str | None = None  # The source's class that means "none of these"
    sensitivity: Annotated[float, Field(gt=0, lt=1)] = 0.5
    open_set: bool = False  # Whether `test` may hold classes that the source lacks
    lists: Lists = field(default_factory=Lists)
    cache: str | None = None
    report: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**63, strict=True)] = 0
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    streams: Streams = ("rgb",)
    flow: Flow = field(default_factory=Flow)
    masks: Masks = field(default_factory=Masks)
    model: ModelConfig = field(default_factory=ModelConfig)
    parts: Parts = field(default_factory=Parts)
    pack: Packing = field(default_factory=Packing)
    sampling: Sampling = field(default_factory=Sampling)
    train: Train = field(default_factory=Train)
    cluster: Cluster = field(default_factory=Cluster)
    engine: EngineConfig = field(default_factory=EngineConfig)
    loader: Loader = field(default_factory=Loader)
    metrics: Metrics = field(default_factory=Metrics)
    tracking: Tracking = field(default_factory=Tracking)

    @property
    def caches_features(self) -> bool:
        return bool(self.backbone.frozen or self.parts.streams) or "flow" in self.streams

    @property
    def fuses_scores(self) -> bool:
        return len(self.streams) > 1 and self.flow.fusion == "scores"

    @property
    def flow_backbone(self) -> BackboneConfig:
        """The backbone's weights cannot fit another architecture, which therefore has its own published ones."""
        architecture = self.flow.architecture or self.backbone.architecture
        fit = architecture == self.backbone.architecture or self.backbone.weights == "random"
        weights = self.flow.weights or (self.backbone.weights if fit else "pretrained")
        return replace(self.backbone, architecture=architecture, weights=weights)

    @property
    def first_backbone(self) -> BackboneConfig:
        """That of the first of the `streams`."""
        return self.backbone if "rgb" in self.streams else self.flow_backbone


@dataclass(frozen=True)
class SearchSettings(Section):
    """The `search.*` keys of `vda tune`."""

    trials: Annotated[int, Field(ge=2, le=1000, strict=True)] = 24
    methods: tuple[str, ...] = ()
    space: str | None = None
    rule: Rule = "referee"
    prune: bool = True
    parallel: Count | None = None


@dataclass(frozen=True)
class BenchSettings(Section):
    """The `bench.*` keys of `vda bench`."""

    seconds: Annotated[float, Field(gt=0, le=600)] = 10.0
    trace: str | None = None


# These say how a model's answers are read and scored. A finished run takes new values without training again.
ANSWER_KEYS = ("background", "sensitivity", "open_set")
# These say how or where a run is carried out, not what it learns: a run may resume with other values.
OPERATIONAL_KEYS = (
    *ANSWER_KEYS,
    "test",
    "lists.test",
    "lists.test_split",
    "output",
    "cache",
    "report",
    "cluster",
    "engine",
    "loader",
    "metrics",
    "tracking",
    "train.accumulation",
    "train.checkpoint_every",
    "train.log_every",
)
