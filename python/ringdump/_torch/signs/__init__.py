"""The observers of signs of silent bugs, which `ringdump check` reads. engine/model/facts.h has their records."""
