"""YAML and JSON as kubectl reads them. Manifests and kubeconfigs both come through `reader`."""
