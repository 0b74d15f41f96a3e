# The default method, and what each of its parts adds. Give a backbone on the command line for another than the default.
seeds: [0, 1, 2]
rows:
  source_only: method=source_only
  source_only with motion: method=source_only parts.motion=0.7
  vda: method=vda
  vda, no motion: parts.motion=0
  vda, standardised by the source: parts.standardise=source
  vda, no self-training: parts.self_training=0
