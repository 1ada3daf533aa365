resource_registry: {"A::*": "C::*", "A::B": one.yaml, "C::B": two.yaml}
