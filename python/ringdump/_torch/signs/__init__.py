"""The observers of signs of silent bugs, which `ringdump check` reads. docs/format.md describes their records."""
