"""Pure decisions about other operators' objects. They need no pool of ours."""
