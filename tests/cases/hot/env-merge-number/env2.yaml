parameter_defaults: {p: 2}
