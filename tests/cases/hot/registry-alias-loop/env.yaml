resource_registry: {"A::B": "A::C", "A::C": "A::B"}
