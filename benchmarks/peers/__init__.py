"""Other libraries on the same tasks. This runs in an environment of its own, without tfrec."""
