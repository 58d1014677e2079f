"""The protocol's messages. scripts/python-messages generates the modules from proto/."""
