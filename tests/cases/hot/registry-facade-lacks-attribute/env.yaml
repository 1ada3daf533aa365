resource_registry: {"OS::Heat::Value": one.yaml}
