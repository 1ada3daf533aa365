"""What front ends need to know of other tools' material: playbooks and containers."""
