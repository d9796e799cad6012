/* The token that an element of a record belongs to, for an answer to name. */
#ifndef RD_MODEL_TOKENS_H
#define RD_MODEL_TOKENS_H

#include "model/reading.h"

#define RD_SHOWN_ID_BYTES 256

struct rd_token_of {
    bool is_known;
    struct rd_token_row row;
    bool is_sampled; /* The row led to that token, and did not take it in. */
    bool has_id, id_is_number;
    int64_t id_number;
    char id[RD_SHOWN_ID_BYTES]; /* Escaped, and cut short if need be. */
};

/* It is not known if the run has no rows for this record, or they cannot be read. */
struct rd_token_of rd_token_of(struct rd_reading *reading, const struct rd_record *record, uint64_t element);
/* Give a token the id of its sequence, if a record of the index RD_ROWS_IDS has one. */
void rd_token_read_id(struct rd_token_of *token, struct rd_reading *reading, struct rd_address ids);

#endif
