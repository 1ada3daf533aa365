"""Reads Compose files as descriptions of containers, so that a node needs no Compose.

task            a task's project for each unit, with its secrets and the name that it has run under
reading         the way through the others, from files and variables to containers
loader          joins the files into one model: overrides, `extends`, `include` and profiles
variables       fills in `${NAME}`, and `env_files` reads the files that set such variables
merge, keys     how one file is laid over another, and which keys the result may have
normal          settles the forms that Compose reads otherwise than a container engine does
services        turns each service into containers, and `options` gives their plain options
project_name    remembers the name that a project has run under
first_reading   how formup's first release read the same files, for what it has started
"""
