parameter_defaults: {p: {a: {y: 2}, b: null}}
