version: 5
defaults: {datadir: hieradata, data_hash: yaml_data}
hierarchy:
  - {name: common, path: common.yaml}
