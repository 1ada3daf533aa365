"""Compiles what a cluster file asks of providers: resources, and roles whose nodes they make."""
