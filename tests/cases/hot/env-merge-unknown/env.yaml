parameter_merge_strategies: {p: fuse}
parameter_defaults: {p: a}
