parameters:
  password: not-a-real-password
resource_registry:
  Shop::Step: step.yaml
