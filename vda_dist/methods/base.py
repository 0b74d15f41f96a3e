"""What a method is: a network, and the stages in which its parts learn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from torch import Tensor, nn

from vda_dist.config import Config, Section
from vda_dist.data.batch import Batch, Domain, LabelledVideos, Videos
from vda_dist.data.loader import Split
from vda_dist.events import Listener
from vda_dist.models.backbone import Encoder
from vda_dist.team import Team

Level = Literal["clip", "video"]


@dataclass(frozen=True)
class Blueprint:
    """What a network is built from. `encoder()` gives a new copy of the backbone's layers that learn."""

    encoder: Callable[[], Encoder]
    width: int  # D, the channels of a feature map
    clips: int
    classes: int
    hidden: int
    dropout: float

    def hidden_layer(self) -> nn.Sequential:
        """D to `hidden` channels. Normalising first lets one learning rate suit every backbone."""
        return nn.Sequential(
            nn.LayerNorm(self.width, elementwise_affine=False), nn.Linear(self.width, self.hidden), nn.ReLU()
        )


class Network(nn.Module, ABC):
    """Every part that any stage needs. Parts named in `training_only` are left out of the saved model."""

    training_only: tuple[str, ...] = ()

    @abstractmethod
    def classify(self, videos: Videos) -> Tensor:
        """Class logits [B, classes]."""


@dataclass(frozen=True)
class Outcome:
    """A step minimises the sum of `losses`, and logs `measures`. Each value comes from `Videos.mean`."""

    losses: dict[str, Tensor]
    measures: dict[str, Tensor] = field(default_factory=dict)

    def __or__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.losses | other.losses, self.measures | other.measures)


@dataclass(frozen=True)
class Passes:
    """The training videos, for a stage's preparation. Each rank sees its share; `team` combines results."""

    splits: dict[Domain, Split]
    team: Team
    listen: Listener

    def over(self, domain: Domain) -> Iterator[Videos]:
        return self.splits[domain].one_pass(self.team)


def accuracy(logits: Tensor, videos: LabelledVideos) -> Tensor:
    """Of logits [B, classes], or [B, clips, classes]."""
    return videos.mean(logits.argmax(-1).view(len(logits), -1) == videos.labels[:, None])


def source_accuracy(network: Network, videos: LabelledVideos) -> dict[str, Tensor]:
    return {"accuracy": accuracy(network.classify(videos), videos)}


N = TypeVar("N", bound=Network)
Losses = Callable[[N, Batch], Outcome]
Validate = Callable[[N, LabelledVideos], dict[str, Tensor]]


@dataclass(frozen=True)
class Stage(Generic[N]):
    """One engine's worth of training.

    `learns` names the network's parts that are optimised, and `losses` must use all their parameters at
    every step, on every rank. The other parts are frozen and in evaluation mode. `prepare` runs once,
    before the first step, and leaves its results in the network. `validate` measures held-out source videos.
    """

    name: str
    learns: tuple[str, ...]
    losses: Losses[N]
    domains: tuple[Domain, ...] = ("source", "target")
    share: float = 1.0  # Its length, relative to a one-stage method's.
    lr_scale: float = 1.0
    prepare: Callable[[N, Passes], None] | None = None
    validate: Validate[N] = source_accuracy


@dataclass(frozen=True)
class Method(Section, ABC):
    """A subclass's fields are its `method.*` keys, and its file in `configs/method/` gives their values."""

    name: str
    needs_maps: ClassVar[bool] = False  # If not, a frozen backbone's maps are cached as their means.

    @abstractmethod
    def network(self, blueprint: Blueprint) -> Network: ...

    @abstractmethod
    def stages(self) -> Sequence[Stage[Any]]: ...

    def check(self, config: Config, encoder_learns: bool) -> None:
        """Raise `UserError` for settings that this method cannot train under."""

    @property
    def needs_target(self) -> bool:
        return any("target" in stage.domains for stage in self.stages())
