# Goes into a node's YAML. Paths that are relative start at that file's folder.
plugins:
  script:
    - name: npu
      discover: npu/discover
      prepare: npu/prepare
      release: npu/release
      interval: 2s
