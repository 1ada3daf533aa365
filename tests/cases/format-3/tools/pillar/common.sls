flavour: plain
