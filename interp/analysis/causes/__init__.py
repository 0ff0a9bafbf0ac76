"""Recognises why two sides differ, and where it can, proves it by reproducing the other side."""
