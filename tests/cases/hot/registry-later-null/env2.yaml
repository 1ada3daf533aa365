resource_registry: {"A::B": "OS::Heat::None"}
