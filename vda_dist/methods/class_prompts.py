"""The sentences that a text encoder reads for each class, and the vector that they give the class."""

import re
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_TEMPLATES = ("{}", "a video of {}", "a video of a person doing {}", "a person is {}")
# Words end at punctuation or an underscore, where a capital follows a small letter, and where a digit follows a letter.
_WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)")
_NUMBER_OR_LETTER = re.compile(r"\d+|[a-z]")
# What cameras see all day. In a model of rare events, these sentences stand for a background that has no description.
EVERYDAY_PROMPTS = (
    *(
        f"a person {action}"
        for action in (
            *("walks", "stands", "sits", "sits down", "stands up", "lies still", "bends down", "turns around"),
            *("carries something", "picks something up", "puts something down", "opens a door", "enters", "leaves"),
            *("waits", "looks around", "talks", "works", "cleans", "eats", "reads", "uses a phone", "gets dressed"),
        )
    ),
    *("people walk past", "people stand together", "people talk", "a crowd", "an empty room", "an empty street"),
    *("a car drives past", "a cyclist rides past", "an animal moves", "trees move in the wind", "rain"),
    *("shadows and changing light", "nothing happens"),
)


def prompts_for(name: str, description: str | None) -> list[str]:
    """Return a class's sentences, which are made from its description if it has one, or else from its name."""
    if description:
        return [description, f"a video of {description}"]
    return [template.format(in_words(name)) for template in _TEMPLATES]


def in_words(name: str) -> str:
    """Return a name such as `kick_ball` or `RopeClimbing` as lower-case words."""
    return " ".join(_WORD_BOUNDARY.sub(" ", name).lower().split())


def are_meaningful(names: Sequence[str]) -> bool:
    """Return False for names that differ only in numbers and single letters, such as `7` or `cls_a`."""
    word_sets = [{word for word in in_words(name).split() if not _NUMBER_OR_LETTER.fullmatch(word)} for name in names]
    return any(words != word_sets[0] for words in word_sets)


def embed_classes(prompts_by_class: Sequence[Sequence[str]], encode: Callable[[Sequence[str]], Tensor]) -> Tensor:
    """Return the mean direction of each class's sentences, [classes, width]."""
    embeddings = F.normalize(encode([prompt for prompts in prompts_by_class for prompt in prompts]))
    embeddings_by_class = embeddings.split([len(prompts) for prompts in prompts_by_class])
    return F.normalize(torch.stack([class_embeddings.mean(0) for class_embeddings in embeddings_by_class]))
