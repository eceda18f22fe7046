"""Back ends, which turn a Plan into native code."""
