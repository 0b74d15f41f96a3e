seeds: [0, 1, 2]
rows:
  hctransformer: method=hctransformer
  ta3n: method=ta3n
  source_only: method=source_only
  dann: method=dann
  jan: method=jan
  adda: method=adda
  sava: method=sava
  source_only, relations: method=source_only method.pooling=relations
  dann, relations: method=dann method.pooling=relations
  source_only, no hold-out: method=source_only train.validation_share=0
  dann, no hold-out: method=dann train.validation_share=0
