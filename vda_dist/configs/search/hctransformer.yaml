# The threshold has few values, so that trials can share the baseline's fit and the context stage.
method.mask_threshold: [0.25, 0.5, 0.75]
method.human_weight: {low: 0.005, high: 0.3, log: true}
method.context_weight: {low: 0.02, high: 1.0, log: true}
method.interaction_weight: {low: 0.005, high: 0.3, log: true}
method.video_weight: {low: 0.05, high: 2.0, log: true} # It also decides how far the baseline's blocks are weighed anew.
