"""One module a family of backbones, each with `build(architecture, sampling, weights) -> Backbone`.

`weights` is a Hugging Face name or a file, or None for random weights.
"""
