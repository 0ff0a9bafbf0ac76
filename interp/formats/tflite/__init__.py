"""The TFLite flatbuffer: reading, writing, options and metadata."""
