"""From a camera's frames to the operator."""
