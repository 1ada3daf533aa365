resource_registry: {"A::B": one.yaml}
