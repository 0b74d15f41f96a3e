"""From video files to batches: lists, packing, the sampling plan, decoders and the feature cache."""
