"""The cases that tools/record_tensorflow.py runs on TensorFlow."""
