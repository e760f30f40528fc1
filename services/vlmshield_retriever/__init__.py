"""The pool of known attacks, and the shield prompts that stop them."""
