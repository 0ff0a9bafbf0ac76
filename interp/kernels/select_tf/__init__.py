"""TensorFlow's own operators, which a file names with the prefix Flex."""
