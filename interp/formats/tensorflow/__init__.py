"""TensorFlow's own formats: protocol buffers and checkpoints."""
