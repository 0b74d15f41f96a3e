# The background benchmark of docs/results.md, as an axis of a multirun. `python -m tests.benchmarks.made_sets DIR ROOT`
# makes its videos. Give that folder as root=ROOT.
multirun:
  pair:
    background: {source: made/set1_tied, target: made/set2_shuffled, test: made/set2_shuffled}
