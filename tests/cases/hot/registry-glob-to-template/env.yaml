resource_registry: {"A::*": one.yaml}
