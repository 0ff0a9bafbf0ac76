"""Nodes on tensors with shapes: how they are made from a model, and specialised to its inputs."""
