version: v2
inputs:
  - directory: ../../protos
    paths:
      - ../../protos/vlmshield/v1/shield.proto
      - ../../protos/vlmshield/v1/image.proto
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: example.com/backend/gen
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
