# A laptop with no GPU: a small frozen backbone.
#   vda train --config configs/examples/laptop.yaml source=day/ target=night/ output=runs/night
backbone: resnet18
