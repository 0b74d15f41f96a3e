seeds: [0, 1, 2]
rows:
  source_only: method=source_only backbone=resnet18 backbone.frozen=true
  dann: method=dann backbone=resnet18 backbone.frozen=true
