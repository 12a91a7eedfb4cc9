"""Hub folders to and from a config, named weights and a tokenizer."""
