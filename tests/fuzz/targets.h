/* The parsers that ringdump has of its own, each fed one input. They work in the current folder, and may refuse the
 * input but never crash. `make fuzz` runs them under libFuzzer; tests/c/damage.c replays what that has found. */
#ifndef RD_FUZZ_TARGETS_H
#define RD_FUZZ_TARGETS_H

#include <stddef.h>
#include <stdint.h>

/* `target` is one of the FUZZERS in tests.mk. Returns whether the input was taken. */
bool fuzz_one(const char *target, const uint8_t *data, size_t nbytes);

#endif
