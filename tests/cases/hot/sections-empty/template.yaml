heat_template_version: wallaby
parameters:
resources:
outputs:
parameter_groups:
