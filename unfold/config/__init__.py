"""What the YAML files may say, and how they are read."""
