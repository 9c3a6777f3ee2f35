"""One folder for each operator. docs/architecture.md says what each of its files provides."""
