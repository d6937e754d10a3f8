"""`haulout crds`."""


def crds_command() -> None:
    """Print the CustomResourceDefinitions as YAML."""
    import yaml

    from haulout.manifests.crds import crds

    print(yaml.safe_dump_all(crds(), sort_keys=False), end="")
