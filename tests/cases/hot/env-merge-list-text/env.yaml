parameter_merge_strategies: {default: merge}
parameter_defaults: {p: a}
