"""How formup shares a process with the program that uses it, without either upsetting the other."""
