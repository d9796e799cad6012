/* libFuzzer's entry. FUZZ_TARGET names the target. */
#include <stdlib.h>

#include "targets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t nbytes)
{
    fuzz_one(getenv("FUZZ_TARGET"), data, nbytes);
    return 0;
}
