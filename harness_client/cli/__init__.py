"""hctl. Each command is a module of the same name, which is imported only when it is called."""
