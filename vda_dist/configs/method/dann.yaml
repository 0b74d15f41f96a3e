_target_: vda_dist.methods.dann.Dann
name: dann
level: video
weight: 1.0
