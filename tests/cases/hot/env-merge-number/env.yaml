parameter_merge_strategies: {p: merge}
parameter_defaults: {p: 1}
