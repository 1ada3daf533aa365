parameter_defaults: {p: [1, 2]}
