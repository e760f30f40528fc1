"""A Hugging Face chat model, served in this process as an OpenAI-compatible one."""
