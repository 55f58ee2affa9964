"""The objects through which users reach resources."""
