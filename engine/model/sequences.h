/* The sequences of tokens that one model took in, put together from the tables of rows of its passes.
 * Start from all zeros, add the tables in their order, and finish. */
#ifndef RD_MODEL_SEQUENCES_H
#define RD_MODEL_SEQUENCES_H

#include "model/reading.h"

#define RD_MOST_TOKENS (1u << 22)
#define RD_UNKNOWN_TOKEN (-1)

/* One real token in one table. */
struct rd_sequence_row {
    uint32_t sequence, position;
    uint32_t pass;
    uint32_t cell;  /* Its place in the table, padding included. */
    uint32_t index; /* The table's, as in enum rd_rows_index. */
    int64_t id;
};

struct rd_sequence {
    int64_t number;     /* As the tables have it. */
    const int64_t *ids; /* By position. The last to be stated counts. */
    /* By position: 1 + the number of the row that first took that id in, and of the one that last sampled it; or 0. */
    const uint32_t *taken_rows, *sampled_rows;
    uint32_t first_row, end_row;
    uint32_t length;        /* With the last token that was sampled. */
    uint32_t taken_length;  /* Without it. */
    uint32_t known_length;  /* So many ids are known, from the first on. */
    uint32_t prompt_length; /* The tokens from here on were generated. It is `length` if none were. */
    uint32_t first_pass, last_pass;
};

/* What is known of a table beside its rows. */
struct rd_rows_source {
    uint32_t pass;
    enum rd_rows_index index;
    int64_t step;
    int64_t reloads; /* Or -1. */
    uint64_t time_ns;
};

struct rd_sequences {
    struct rd_sequence *items; /* In the order of their first rows. */
    size_t count;
    struct rd_sequence_row *rows; /* By sequence, position and pass, once they are finished. */
    size_t row_count;
    struct rd_rows_source *passes; /* By pass, for the tokens that it took in. */
    size_t padding;                /* Cells. */
    size_t taken_count;            /* Of tokens, each counted once. */
    uint64_t cells_hash;           /* Of the ids that were taken in, with those of the padding. */
    size_t headless; /* Sequences that go on from tokens which no table has, as the beams of a search do. */
    bool has_ids, has_samples;
    bool generates; /* It has samples, or takes in some sequences token by token. */

    struct rd_table numbers;
    size_t row_capacity, pass_capacity;
    int64_t *ids;
    uint32_t *row_numbers;
};

/* These two return 0, -ENOMEM, or -E2BIG for more than RD_MOST_TOKENS. */
int rd_sequences_add(struct rd_sequences *sequences, const struct rd_token_row *rows, size_t count,
                     struct rd_rows_source source);
int rd_sequences_finish(struct rd_sequences *sequences);
void rd_sequences_free(struct rd_sequences *sequences);

/* The row that first took in a position, or NULL. */
static inline const struct rd_sequence_row *rd_row_taken_at(const struct rd_sequences *sequences,
                                                            const struct rd_sequence *sequence, uint32_t position)
{
    uint32_t number = position < sequence->length ? sequence->taken_rows[position] : 0;
    return number ? &sequences->rows[number - 1] : NULL;
}

/* The row that sampled the token at a position, or NULL. */
static inline const struct rd_sequence_row *rd_row_sampled_at(const struct rd_sequences *sequences,
                                                              const struct rd_sequence *sequence, uint32_t position)
{
    uint32_t number = position < sequence->length ? sequence->sampled_rows[position] : 0;
    return number ? &sequences->rows[number - 1] : NULL;
}

static inline bool rd_ids_agree(int64_t a, int64_t b)
{
    return a == b || a == RD_UNKNOWN_TOKEN || b == RD_UNKNOWN_TOKEN;
}

#endif
