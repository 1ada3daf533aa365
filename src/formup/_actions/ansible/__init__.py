"""The `ansible` action, and the search for the files that a playbook needs."""
