# For `buf lint`, which `make test-languages` runs.
version: v2
modules:
  - path: protos
lint:
  # STANDARD would rename services, messages and enum values, and give each RPC a request and a
  # response type of its own. Those names are released, and users' stubs depend on them.
  use: [BASIC]
  # etcd.proto is the server's own view of etcd's API. It has a package of its own, as its names are
  # etcd's, and shares the folder so that the generated Python is one flat package.
  except: [DIRECTORY_SAME_PACKAGE]
  ignore_only:
    PACKAGE_DIRECTORY_MATCH: [protos/tensortable/v1/etcd.proto]
