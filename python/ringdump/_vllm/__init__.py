"""The plugin for vLLM. Only this package knows vLLM's names. It begins in plugin.py."""
