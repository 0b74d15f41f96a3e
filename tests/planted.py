"""Features like the default backbone's, in which the classes, the shift and the worth of the names are known."""

import numpy as np

from tests.default_on_features import Attempt, Task, Videos
from vda_dist.methods.encoder import Block
from vda_dist.methods.vda.layout import EMBEDDING, MOTION, Layout

LAYOUT = Layout((Block("rgb", 192), Block(EMBEDDING, 128), Block(MOTION, 162)))


class World:
    """A source and a target with the same classes. Classes 0 and 1 resemble each other.

    `shift` moves the target in a random direction, and `bias` moves its appearance toward that of the last class.
    """

    def __init__(self, seed, classes=6, shift=0.4, bias=0.0, signal=0.2):
        random = np.random.default_rng(seed)
        self._random = random
        self.classes = np.array([f"{number:03}" for number in range(classes)])
        self._centres = signal * random.normal(size=(classes, LAYOUT.width))
        self._centres[1] = 0.6 * self._centres[0] + 0.8 * self._centres[1]
        self._move = shift * random.normal(size=LAYOUT.width) + bias * self._centres[-1] * ~LAYOUT.columns(MOTION)
        embedded = self._centres[:, LAYOUT.columns(EMBEDDING)]
        self.names = embedded + signal * random.normal(size=embedded.shape)

    def task(self):
        """Return the classes with their names and a source that has 20 videos of each."""
        return Task(LAYOUT, self.classes, self.names, self.videos([20] * len(self.classes), shifted=False))

    def videos(self, counts, shifted=True):
        labels = np.repeat(np.arange(len(counts)), counts)
        features = self._centres[labels] + self._random.normal(size=(len(labels), LAYOUT.width)) + shifted * self._move
        features[:, LAYOUT.columns(MOTION)] += np.repeat([3, 2, 0], 54)  # The mean and the spread are above zero.
        return Videos(features, self.classes[labels], labels.astype(str))

    def idle(self, count):
        """One scene, whose motion is noise that does not change over time."""
        features = 2 * self._centres[0] + self._move + 0.2 * self._random.normal(size=(count, LAYOUT.width))
        features[:, LAYOUT.columns(MOTION)] = np.repeat([3, 0.1, 0], 54)
        return features

    def attempt(self, counts, idle=0, allowed=None):
        """The target has `counts` videos of each class, which are also what is scored."""
        target = self.videos(counts)
        return Attempt(self.task(), np.concatenate([target.features, self.idle(idle)]), target, allowed)
