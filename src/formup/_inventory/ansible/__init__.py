"""Reads an Ansible inventory as Ansible does."""
