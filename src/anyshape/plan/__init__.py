"""The Plan form: buffers, launches, guards and control flow."""
