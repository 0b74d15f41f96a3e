name: dinov2_small
family: dinov2
architecture: vit_small_patch14_dinov2.lvd142m
weights: facebook/dinov2-small
