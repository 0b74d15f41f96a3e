"""Handing the driver's downloads to workers through Ray's object store. A worker takes only those that it loads."""

from functools import partial
from typing import Any

import ray

from vda_dist.models import downloads

Offer = dict[str, Any]  # An object reference for each download
current: Offer = {}


def publish() -> None:
    """Put the driver's new downloads into the object store."""
    for name in downloads.fetched.keys() - current.keys():
        current[name] = ray.put(downloads.files_of(name))


def accept(offer: Offer) -> None:
    """Let this worker load the offered downloads. A trial passes the offer on to its own workers."""
    current.update(offer)
    downloads.offered.update({name: partial(_take, reference) for name, reference in offer.items()})


def _take(reference: Any) -> downloads.Files:
    files: Any = ray.get(reference)
    return dict(files)
