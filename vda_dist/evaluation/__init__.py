"""Functions from arrays to scores: accuracy, label-free scores, rejection, events and the verdict. None needs torch."""
