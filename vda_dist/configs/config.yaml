# Later entries win. vda_dist/config/schema.py holds the keys that every run has, with their defaults.
defaults:
  - vda_dist_schema
  - _self_
  - backbone: xclip
  - method: vda
  - experiment: null

zoom: true
stillness_version: 2
task: auto

masks:
  detector: auto
  key_frames: ${sampling.clips} # So boxes are found on the centre frame of each clip.

pack:
  copy: auto
