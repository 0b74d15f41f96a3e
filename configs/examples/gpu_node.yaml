# One machine, with all of its GPUs: fine-tuning X-CLIP through low-rank adapters. It has not been run on GPUs.
#   vda train --config configs/examples/gpu_node.yaml source=day/ target=night/ output=runs/night
method: unite
cluster:
  device: cuda
engine:
  zero: 2
