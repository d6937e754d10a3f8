"""The kinds of Kubernetes and of other projects, with only the fields that Haulout uses."""
