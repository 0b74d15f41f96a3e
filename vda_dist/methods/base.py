"""What a method is: a network, and the stages in which its parts learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from torch import Tensor, nn

from vda_dist.config.schema import Config, MethodSettings, Parts, Portion
from vda_dist.core.distributed import DistributedContext
from vda_dist.core.errors import UserError
from vda_dist.core.events import Listener
from vda_dist.data.batch import Batch, LabelledVideos, Purpose, Videos, the_source, the_target
from vda_dist.data.domains import SOURCE, TARGET, Domain
from vda_dist.data.loading.split import Split
from vda_dist.evaluation.comparison import Review
from vda_dist.evaluation.ood import APPEARANCE_ASPECT, Aspects
from vda_dist.methods.encoder import VideoEncoder
from vda_dist.methods.source_memory import SourceMemory
from vda_dist.models.backbone import TextSide
from vda_dist.models.weights import Weights

RULED_OUT = -1e4  # The logit of a class that cannot occur. Minus infinity would turn entropies into NaN.
Level = Literal["clip", "video"]
LABELLED: tuple[Purpose, ...] = ("labelled",)
BOTH: tuple[Purpose, ...] = ("labelled", "unlabelled")


@dataclass(frozen=True)
class Blueprint:
    """What a network is built from. `encoder()` gives a new copy of the backbone's layers that learn."""

    encoder: Callable[[], VideoEncoder]
    width: int  # D, the channels of a feature map
    clips: int
    classes: int
    hidden: int
    dropout: float
    domains: Sequence[Domain] = (SOURCE, TARGET)
    text: TextSide | None = None  # For a method that `reads_names`, if the backbone has one
    label_weight: float = 1.0  # `parts.label_weight`, for a method that `applies_parts`
    target_videos: Mapping[Domain, int] = field(default_factory=dict)  # For a network that keeps something for each

    def hidden_layer(self) -> nn.Sequential:
        """D to `hidden` channels. Normalising first lets one learning rate suit every backbone."""
        return nn.Sequential(
            nn.LayerNorm(self.width, elementwise_affine=False), nn.Linear(self.width, self.hidden), nn.ReLU()
        )

    def classifier(self, width: int) -> nn.Sequential:
        return nn.Sequential(nn.Dropout(self.dropout), nn.Linear(width, self.classes))


class Network(nn.Module, ABC):
    """Every part that any stage needs. Parts named in `training_only` are left out of the saved model."""

    training_only: tuple[str, ...] = ()
    classifier: nn.Module  # Its input is what scores and reports take as a video's features.
    ruled_out: Tensor | None  # [classes]: true for those that `target_classes` leaves out
    calibrates_itself = False  # If not, `fitted_temperature` is fitted to the held-out source videos.
    fitted_temperature = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("ruled_out", None, persistent=False)

    @abstractmethod
    def classify(self, videos: Videos) -> Tensor:
        """Class logits [B, classes]."""

    def predict(self, videos: Videos) -> Tensor:
        """The logits that users get: those of `classify`, without the classes that a target cannot have."""
        logits = self.classify(videos) / self.fitted_temperature
        if self.ruled_out is None or not videos.domain.is_target:
            return logits
        return logits.masked_fill(self.ruled_out, RULED_OUT)

    def review(self, target: Split, data: "TrainingData") -> Review | None:
        """What it can say of having adapted to `target`, if anything."""
        return None

    def start_from(self, shipped: Weights) -> None:
        """Take the tensors of a finished model that have a place here. The rest stay as they are."""
        own = self.state_dict()
        fitting = {name: each for name, each in shipped.items() if name in own and own[name].shape == each.shape}
        self.load_state_dict(own | fitting)

    def aspects(self, width: int) -> Aspects:
        """The parts of its classifier's input, of `width` channels, in which videos are compared with the source's."""
        return {APPEARANCE_ASPECT: (0, width)}

    def explain(self, videos: Videos) -> dict[str, Tensor]:
        """For the report: the "attention" on each clip, [B, clips], or "masks", [B, clips, h, w]."""
        return {}

    def branches(self) -> list["Network"]:
        """Itself, and the networks that it is made of."""
        return [module for module in self.modules() if isinstance(module, Network)]

    def part_names(self) -> set[str]:
        """The names of its modules, and of the parameters that are set directly on it."""
        return {name for name, _ in (*self.named_children(), *self.named_parameters(recurse=False))}


@dataclass(frozen=True)
class Outcome:
    """A step minimises the sum of `losses`, and logs `measures`. Each value comes from `Videos.mean`."""

    losses: dict[str, Tensor]
    measures: dict[str, Tensor] = field(default_factory=dict)

    def __or__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.losses | other.losses, self.measures | other.measures)


@dataclass(frozen=True)
class TrainingData:
    """The training videos, as a stage's preparation sees them. Each rank passes over its share of a split.

    `context` combines the ranks' results, and `listen` takes notes for the user.
    """

    splits: Sequence[Split]
    classes: int
    context: DistributedContext
    listen: Listener
    held_out: Sequence[Split] = ()  # The sources' videos that are in none of the `splits`
    class_vectors: Tensor | None = None  # [classes, width]: the classes' names in the space of `Blueprint.text`
    target_labels: Sequence[Split] = ()  # The target videos that the user has labelled for training
    memory: SourceMemory | None = None  # What the model that `init` names has kept of its source

    @property
    def sources(self) -> list[Split]:
        return [split for split in self.splits if not split.domain.is_target]

    @property
    def targets(self) -> list[Split]:
        return [split for split in self.splits if split.domain.is_target]

    @property
    def source(self) -> Split:
        return the_source(self.splits)

    @property
    def target(self) -> Split:
        return the_target(self.splits)

    @property
    def whole_sources(self) -> list[Split]:
        """Each source together with its held-out videos."""
        held = {split.domain: split.rows for split in self.held_out}
        return [replace(each, rows=np.union1d(each.rows, held.get(each.domain, each.rows))) for each in self.sources]

    def one_pass(self, split: Split, limit: int | None = None) -> Iterator[Videos]:
        """This rank's batches of `split`, or of a random sample of `limit` of its videos."""
        return split.first(limit).one_pass(self.context)


def accuracy(logits: Tensor, videos: LabelledVideos) -> Tensor:
    """This rank's part of the accuracy of logits [B, classes], or [B, clips, classes]."""
    return videos.mean(logits.argmax(-1).view(len(logits), -1) == videos.labels[:, None])


def source_accuracy(network: Network, videos: LabelledVideos) -> dict[str, Tensor]:
    return {"accuracy": accuracy(network.classify(videos), videos)}


N = TypeVar("N", bound=Network)
Losses = Callable[[N, Batch], Outcome]
Validate = Callable[[N, LabelledVideos], dict[str, Tensor]]


@dataclass(frozen=True)
class Stage(Generic[N]):
    """A stretch of training with one set of losses and one optimiser.

    `losses` must use every parameter of the parts that learn, at every step and on every rank. The network's other
    parts are frozen and in evaluation mode.
    """

    name: str
    learns: tuple[str, ...] | None  # The network's modules and parameters that are optimised, by name. None is all.
    losses: Losses[N] | None  # A stage without any is solved by `prepare` alone, and counts as one step.
    uses: tuple[Purpose, ...] = BOTH  # Which videos its batches hold
    share: float = 1.0  # Its length, relative to that of a one-stage method
    lr_scale: float = 1.0
    prepare: Callable[[N, TrainingData], None] | None = None  # Runs before the first step, and writes to the network.
    after_step: Callable[[N], None] | None = None  # Runs after each update, with every parameter whole.
    validate: Validate[N] | None = source_accuracy  # Measures held-out source videos at each checkpoint.
    schedule_part: tuple[int, int] = (0, 1)  # (i, n): it is the i-th of n equal stages that share one schedule.
    ignores: tuple[str, ...] = ()  # Keys that it does not depend on. Trials that differ only in these share it.
    predicts: bool = True  # Whether `classify` works on the target when it ends, so that a search may judge it
    takes_target_labels: bool = False  # Whether its batches also hold the labelled target videos
    second_view: bool = False  # Whether its batches hold another random view of the unlabelled videos
    appended: bool = False  # Whether a part has added it after the method's own stages

    def learners(self, network: N) -> set[str]:
        """The names of the network's modules and own parameters that this stage optimises."""
        for name in self.learns or ():
            if not hasattr(network, name):
                raise AttributeError(f"The stage '{self.name}' learns '{name}', which its network does not have.")
        return network.part_names() if self.learns is None else network.part_names() & set(self.learns)

    def schedule_steps(self, steps: range) -> range:
        """The steps that the schedule spans, if this stage takes `steps`."""
        number, parts = self.schedule_part
        return range(steps.start - number * len(steps), steps.start + (parts - number) * len(steps))


@dataclass(frozen=True)
class Setup:
    """What a run has to learn from, and the parts that are switched on for it."""

    parts: Parts = field(default_factory=Parts)
    has_source: bool = True
    has_target: bool = True
    backbone_learns: bool = False
    balance: bool = False  # `train.balance`
    has_target_labels: bool = False
    has_init: bool = False  # Whether it starts from a finished model
    fuses_scores: bool = False  # Whether each stream has a network of its own

    @property
    def source_is_gone(self) -> bool:
        """Whether it adapts a finished model, with only what that has kept of its source."""
        return self.has_init and not self.has_source


@dataclass(frozen=True)
class Method(MethodSettings, ABC):
    """A way to train. A subclass's fields are its `method.*` keys, and its YAML file gives their values."""

    reads_names: ClassVar[bool] = False  # It is given the classes' names, and so can do without a source.
    applies_parts: ClassVar[bool] = False  # Its own stages do what `parts.*` asks for, so none is added to them.

    @property
    def crops_clips_apart(self) -> bool:
        """Whether each clip of a random view is given a crop of its own."""
        return False

    @property
    def needs_local_maps(self) -> bool:
        """Whether a cell of a map must describe its own part of the picture, and not the whole."""
        return False

    @abstractmethod
    def network(self, blueprint: Blueprint) -> Network:
        """A new network with every part that any stage needs."""

    @abstractmethod
    def stages(self) -> Sequence[Stage[Any]]:
        """The stages, in the order in which they run."""

    def stages_for(self, setup: Setup) -> Sequence[Stage[Any]]:
        """A method whose stages depend on more than its own keys overrides this."""
        return self.stages()

    def source_statistics(self, network: Any, data: TrainingData) -> Weights | None:
        """What it needs of the source to adapt `network` to another target. None leaves that to the parts."""
        return None

    def check(self, config: Config, encoder_learns: bool) -> None:
        """Raise `UserError` for settings that this method cannot train under."""


@dataclass(frozen=True)
class MaskedMethod(Method):
    """A method that is given `Videos.boxes`, and whole feature maps in place of their means.

    A cell of a map is human where its `person_mask` reaches `mask_threshold`.
    """

    mask_threshold: Portion


def require_relations(config: Config) -> None:
    if config.sampling.clips < 2:
        raise UserError(f"method={config.method.name} relates clips to each other. Raise sampling.clips to 2 or more.")


def require_whole_batches(config: Config) -> None:
    if config.train.accumulation > 1:
        name = config.method.name
        raise UserError(f"method={name} compares whole batches, so it needs train.accumulation=1. Add workers instead.")
