"""The classical table without a response: `steps` in `spaces` give the rows of its `table`."""
