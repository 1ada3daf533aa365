resource_registry: {"A::B": one.yaml, resources: {k: {"A::B": two.yaml}}}
