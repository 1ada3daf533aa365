parameter_defaults: {p: [b]}
