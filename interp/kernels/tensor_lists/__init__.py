"""TensorFlow's TensorList operators, which Keras recurrent layers of open size convert to."""
