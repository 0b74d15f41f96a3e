"""Each module is a family of backbones, and has `build(architecture, sampling, weights) -> Backbone`.

`weights` is a Hugging Face name or a file, or None for random weights.
"""
