_target_: vda_dist.methods.source_only.SourceOnly
name: source_only
