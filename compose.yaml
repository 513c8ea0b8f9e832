name: trestle
include:
  - deploy/compose.yaml
