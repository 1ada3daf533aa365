/srv/salted:
  file.managed:
    - contents_pillar: flavour
