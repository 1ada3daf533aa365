parameter_defaults: {p: false}
