"""Telling a domain shift from a change of the class priors, both of which move the target's mean scores.

One scorer cannot tell them apart. But a change of priors moves every scorer the same way, and a shift does not. So a
Gaussian mixture is fitted to all scorers at once, under several hypotheses about the target, and the evidence for each
hypothesis gives its probability. Shapes: S scorers, n videos, K classes.

A hypothesis says whether the target is shifted, and whether its classes have even priors, the source's or any.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from vda_dist.evaluation.class_balance import evenness
from vda_dist.methods.vda.linear_map import Array, Mask

# The Dirichlet concentration of each class, for "any class priors" and for "about the expected class priors"
_SPARSE_CONCENTRATION = 0.5
_BALANCED_CONCENTRATION = 20.0
_MAX_EFFECTIVE_VIDEOS_PER_CLASS = 20  # The Gaussian model is too rough to be believed more on more videos.
# A scorer tells classes apart less well on the target. This is the prior deviation of the right class's margin there.
_MARGIN_DEVIATION = 0.3
_EM_STEPS = 20


@dataclass(frozen=True)
class ShiftHypothesis:
    """One explanation of the target's scores: which classes it has, and whether the domain has moved the scores."""

    probability: float
    class_priors: Array  # [K]
    margin: float  # How far the right class is ahead in the first scorer. On the source that is 1.
    is_shifted: bool
    is_balanced: bool  # Whether it takes the class priors to be about even, or about the source's

    @property
    def class_diversity(self) -> float:
        """A number from 0, for a target of one class, to 1, for equally common classes.

        With few classes, what is peculiar to them in the target cannot be told from a shift of the whole domain.
        """
        return evenness(self.class_priors) ** 2


@dataclass(frozen=True)
class _Prior:
    """What a hypothesis assumes before it has seen the target."""

    is_shifted: bool  # If not, the first scorer has not moved. The others always may have.
    is_balanced: bool
    concentration: Array  # [K]: of the Dirichlet distribution over the class priors
    starts_centred: bool  # Whether EM starts by taking the whole mean of the scores for a shift


@dataclass(frozen=True)
class _Mixture:
    log_evidence: float  # A lower bound
    class_priors: Array  # [K]
    margins: Array  # [S]


def fit_hypotheses(
    scores: Array, class_means: Array, shift_variances: Array, source_priors: Array, allowed: Mask
) -> list[ShiftHypothesis]:
    """Return five hypotheses about the target, whose probabilities add up to 1.

    The target's `scores` [S, n, K] and the source's `class_means` [S, K, K] are in units of each scorer's noise.
    `shift_variances` [S] are the prior variances of the scorers' shifts. Only the `allowed` classes [K] can occur.
    """
    class_means = class_means[:, allowed]
    classes = int(allowed.sum())
    sparse = np.full(classes, _SPARSE_CONCENTRATION)
    even = np.full(classes, _BALANCED_CONCENTRATION)
    like_source = even * (source_priors[allowed] / source_priors[allowed].mean())
    priors = [
        _Prior(is_shifted=False, is_balanced=False, concentration=sparse, starts_centred=False),
        _Prior(is_shifted=True, is_balanced=False, concentration=sparse, starts_centred=False),
        _Prior(is_shifted=True, is_balanced=False, concentration=sparse, starts_centred=True),
        _Prior(is_shifted=True, is_balanced=True, concentration=even, starts_centred=True),
        _Prior(is_shifted=True, is_balanced=True, concentration=like_source, starts_centred=True),
    ]
    mixtures = [_fit_mixture(scores, class_means, shift_variances, prior) for prior in priors]
    probabilities = scipy.special.softmax([mixture.log_evidence for mixture in mixtures])

    hypotheses = []
    for prior, mixture, probability in zip(priors, mixtures, probabilities, strict=True):
        class_priors = np.zeros(len(allowed))
        class_priors[allowed] = mixture.class_priors
        margin = float(mixture.margins[0])
        hypotheses.append(
            ShiftHypothesis(float(probability), class_priors, margin, prior.is_shifted, prior.is_balanced)
        )
    return hypotheses


def _fit_mixture(scores: Array, class_means: Array, shift_variances: Array, prior: _Prior) -> _Mixture:
    """Fit by EM the model in which a scorer's scores are its shift, plus its margin times the class's mean, plus noise.

    The priors are shift ~ N(0, shift_variances), margin ~ N(1, _MARGIN_DEVIATION^2), a noise variance near 1, and
    class priors ~ Dirichlet(concentration).
    """
    if not prior.is_shifted:
        shift_variances = np.r_[0, shift_variances[1:]]
    scorers, videos, classes = scores.shape
    dimensions = classes - 1  # Scores add up to zero over the classes.
    effective_videos = 1 / (1 / videos + 1 / (_MAX_EFFECTIVE_VIDEOS_PER_CLASS * classes))
    margin_precision = _MARGIN_DEVIATION**-2

    mean_scores = scores.mean(1)
    total_variance = scores.var(1).sum(1)
    squared_lengths = np.square(class_means).sum(2)
    projections = (scores - mean_scores[:, None]) @ class_means.transpose(0, 2, 1)

    margins = np.ones(scorers)
    noise = np.ones(scorers)
    log_priors = np.zeros(len(prior.concentration))
    unshifted_mean = np.zeros_like(mean_scores) if prior.starts_centred else mean_scores
    for _ in range(_EM_STEPS):
        # The E step finds each video's posterior over the classes.
        class_terms = np.einsum("vkd,vd->vk", class_means, unshifted_mean) - margins[:, None] * squared_lengths / 2
        scorer_weights = margins / noise
        logits = np.tensordot(scorer_weights, projections, 1) + scorer_weights @ class_terms + log_priors
        responsibilities = scipy.special.softmax(logits, 1)

        # The M step updates the margins, and then the shifts, the noise and the class priors.
        frequencies = responsibilities.mean(0)
        expected_mean = frequencies @ class_means
        expected_square = np.square(expected_mean).sum(1)
        covariance = np.tensordot(projections, responsibilities, 2) / videos
        between_classes = squared_lengths @ frequencies - expected_square
        mean_precision = 1 / (shift_variances + noise / effective_videos)

        alignment = (mean_scores * expected_mean).sum(1)
        numerator = effective_videos * covariance / noise + mean_precision * alignment + margin_precision
        denominator = effective_videos * between_classes / noise + mean_precision * expected_square + margin_precision
        margins = np.clip(numerator / denominator, 0.05, 1.5)

        unexplained_mean = mean_scores - margins[:, None] * expected_mean
        unshifted_mean = mean_scores - (mean_precision * shift_variances)[:, None] * unexplained_mean
        residual_variance = total_variance - 2 * margins * covariance + margins**2 * between_classes
        noise = (effective_videos * residual_variance / dimensions + 2) / (effective_videos + 2)
        concentration = prior.concentration + effective_videos * frequencies
        log_priors = np.log(concentration)

    # Each scorer's deviance is minus twice the log density of its residuals, its noise, its shift and its margin.
    residual_deviance = effective_videos * (residual_variance / noise + dimensions * np.log(noise))
    noise_deviance = 2 * dimensions * (1 / noise + np.log(noise))
    shift_deviance = mean_precision * np.square(unexplained_mean).sum(1) - dimensions * np.log(mean_precision)
    margin_deviance = margin_precision * (margins - 1) ** 2
    deviance = (residual_deviance + noise_deviance) + (shift_deviance + margin_deviance)
    entropy = -effective_videos / videos * scipy.special.xlogy(responsibilities, responsibilities).sum()
    log_evidence = _log_dirichlet_evidence(prior.concentration, concentration) + entropy - deviance.sum() / 2
    return _Mixture(float(log_evidence), concentration / concentration.sum(), margins)


def _log_dirichlet_evidence(prior: Array, posterior: Array) -> float:
    """Return the log probability of the class counts that turn the `prior` concentration into the `posterior`."""
    log_gamma = scipy.special.gammaln
    return float((log_gamma(posterior) - log_gamma(prior)).sum() - log_gamma(posterior.sum()) + log_gamma(prior.sum()))
