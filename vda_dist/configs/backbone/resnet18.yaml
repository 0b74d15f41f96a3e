name: resnet18
architecture: resnet18.a1_in1k
weights: timm/resnet18.a1_in1k
