"""The layers of transformers. Most have no operator: passes find them among a plan's nodes."""
