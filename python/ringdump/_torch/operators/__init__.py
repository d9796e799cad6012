"""Recording every operator, through a dispatch mode. docs/operators.md describes the records."""
