"""What the scenarios run on: builds, a network, a control plane, a registry and guests."""
