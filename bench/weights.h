/* Parsing a safetensors file that is in memory. Nothing in it is trusted. */
#ifndef RD_WEIGHTS_H
#define RD_WEIGHTS_H

#include <jansson.h>

#include "base/dtype.h"

struct weight {
    const char *name;
    const unsigned char *data;
    uint64_t nbytes;
    uint32_t dtype, ndim;
    int64_t shape[RD_MAX_DIMS];
};

struct weights {
    json_t *header;
    struct weight *items;
    size_t count;
};

/* Free the weights even after a failure. They point into `file`. */
int weights_parse(struct weights *weights, const unsigned char *file, size_t nbytes, struct rd_error *err);
void weights_free(struct weights *weights);

#endif
