/* One pass over a tensor's bytes: statistics, the content hash, and the extent checksum. Any thread. */
#ifndef RD_STATS_H
#define RD_STATS_H

#include "base/dtype.h"

#define RD_HASH_ALGORITHM 1
#define RD_HASH_STRIDE 0x9e3779b97f4a7c15u

/* The hash is the length plus the wrapping sum of this over all 8-byte words, so any order of summing gives it.
 * One round is not enough: moving two ones of a mask in opposite directions would often cancel. */
static inline uint64_t rd_hash_mix(uint64_t word, uint64_t position)
{
    uint64_t x = word ^ (position + 1) * RD_HASH_STRIDE;
    uint64_t y = (x & 0xffffffff) * (x >> 32) + (x << 32 | x >> 32);
    return (y & 0xffffffff) * (y >> 32) + y;
}

/* Statistics in the making. The sums are wide enough for the squares of any double. */
struct rd_tally {
    long double sum, squares;
    union rd_number min, max;
    uint64_t nan, pos_inf, neg_inf, zeros;
    uint64_t hash;
    uint64_t nbytes;
    uint64_t word; /* The bytes of an unfinished word. */
    uint32_t dtype;
};

/* Copying this is quicker than an initialiser, for which GCC uses a string instruction. */
extern const struct rd_stats rd_no_stats;

/* How two stretches of values differ. */
struct rd_gap {
    double error2, a2, b2; /* Sums of squares. */
    double largest;        /* Of the errors. */
};

/* The code that is compiled once for each instruction set. */
struct rd_kernels {
    const char *name;
    uint64_t (*checksum)(const void *data, size_t nbytes); /* XXH3, 64 bits. */
    /* Add a prefix of the data, at a word boundary and of at most 1 MiB. Returns its length, which may be 0. */
    size_t (*scan)(struct rd_tally *tally, const unsigned char *data, size_t nbytes);
    /* Count whole floats in a histogram. */
    void (*count)(struct rd_histogram *histogram, uint32_t dtype, const unsigned char *data, size_t nbytes);
    /* Copy past the cache, for bytes that this core will not read again. Ordered like plain stores. */
    void (*stream)(void *to, const void *from, size_t nbytes);

    /* For comparing runs. `widen` takes any numeric dtype. */
    void (*widen)(uint32_t dtype, const void *data, size_t count, double *values);
    struct rd_gap (*gap)(const double *a, const double *b, size_t count);
    /* Add each element's squares to its channel's. They begin at channel `first`, and wrap at `channels`. */
    void (*spread)(const double *a, const double *b, size_t count, size_t first, size_t channels, double *error2,
                   double *a2);
};

/* The sets that this processor runs, best first, ending with NULL. */
const struct rd_kernels *const *rd_kernels_available(void);

static inline const struct rd_kernels *rd_kernels(void)
{
    return rd_kernels_available()[0];
}

void rd_tally_begin(struct rd_tally *tally, uint32_t dtype);
/* Add whole elements, which need not be aligned. */
void rd_tally_add(struct rd_tally *tally, const struct rd_kernels *kernels, const void *data, size_t nbytes);
/* Add a tally of the bytes that follow. `tally` ends at a word boundary, and `next` began with its `nbytes`. */
void rd_tally_append(struct rd_tally *tally, const struct rd_tally *next);
/* Widen a tally's extremes to take in these. */
void rd_tally_widen(struct rd_tally *tally, union rd_number min, union rd_number max);
void rd_tally_end(const struct rd_tally *tally, struct rd_stats *stats);

/* For the kernels: add elements one by one, leaving the hash and the length alone. */
void rd_tally_elements(struct rd_tally *tally, const unsigned char *data, size_t nbytes);

static inline bool rd_stats_nonfinite(const struct rd_stats *s)
{
    return s->nan || s->pos_inf || s->neg_inf;
}

/* An extreme as a double. */
static inline double rd_number_real(uint32_t dtype, union rd_number number)
{
    uint32_t family = rd_dtypes[dtype].family;
    return family == RD_FAMILY_SIGNED ? (double)number.i : family == RD_FAMILY_UNSIGNED ? (double)number.u : number.f;
}

static inline bool rd_dtype_numeric(uint32_t dtype)
{
    return rd_dtypes[dtype].family != RD_FAMILY_OPAQUE && rd_dtypes[dtype].family != RD_FAMILY_COMPLEX;
}

#endif
