# Development pairs with larger shifts, as an axis of a multirun. `python -m tests.benchmarks.made_sets DIR ROOT` makes
# their videos. Give that folder as root=ROOT.
multirun:
  pair:
    films to set1: {source: made/film_interactions, target: made/set1_interactions, test: made/set1_interactions}
    films to a room: {source: made/film_falls, target: made/coffee, test: made/coffee}
    wall to ceiling: {source: made/coffee, target: made/ceiling, test: made/ceiling}
    set2 to dark set1: {source: ut_interaction/set2, target: made/dark_set1, test: made/dark_set1}
    day to dark night: {source: hmdb10/day/train, target: made/dark_night, test: made/dark_night}
    set2 to set1 on other scenes: {source: made/set2_tied, target: made/set1_shuffled, test: made/set1_shuffled}
