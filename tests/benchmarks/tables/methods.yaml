seeds: [0, 1, 2]
rows:
  source_only: method=source_only
  dann: method=dann
  adda: method=adda
  sava: method=sava
  source_only, no hold-out: method=source_only train.validation_share=0
  dann, no hold-out: method=dann train.validation_share=0
