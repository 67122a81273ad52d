"""What every layer shares: the task spec, schemas, errors, files and the console."""
