/* A rank's attempts, and what later ones replace of earlier ones. docs/format.md has the rules.
 *
 * Where an attempt begins is found from the start of its index, and only once a reader needs to know. */
#ifndef RD_ATTEMPTS_H
#define RD_ATTEMPTS_H

#include "base/table.h"
#include "format/index.h"
#include "ringdump/reader.h"

#define RD_NO_STEP INT64_MAX

struct rd_rank;

struct rd_attempt {
    uint32_t number;
    size_t first_file, end_file; /* Positions among the rank's files. */
    struct rd_step_range steps;  /* Those of any record or loss. first > last if there are none. */
    uint64_t records, dropped, skipped;
    bool is_cut, is_closed;

    bool is_examined; /* The rest is known. */
    bool trains;      /* It has a training record after step 0. */
    int64_t first_training_step, first_step_of_any_phase;
};

/* Fill rank->attempts from the rank's files. Returns 0 or -ENOMEM. */
int rd_attempts_list(struct rd_rank *rank);

/* The attempt's first step in training, or else in any phase, or else RD_NO_STEP. */
int rd_attempts_find_first_step(struct rd_run *run, const struct rd_rank *rank, struct rd_attempt *attempt,
                                int64_t *step, struct rd_error *err);

/* The gaps of one attempt that lie in steps which later attempts have replaced. */
struct rd_replaced_gaps {
    bool is_cut;
    uint64_t dropped, skipped;
};
int rd_attempts_find_replaced_gaps(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                                   struct rd_replaced_gaps *gaps, struct rd_error *err);

/* The step from which later attempts replace this one, or RD_NO_STEP. It is exact only within `steps`. */
int rd_attempts_find_replacement(struct rd_run *run, struct rd_rank *rank, struct rd_attempt *attempt,
                                 struct rd_step_range steps, int64_t *from_step, struct rd_error *err);

/* All that is replaced in some steps of one rank. Start from all zeros. */
struct rd_replaced {
    int64_t *from_steps; /* By the position of an index file: where later attempts replace its attempt. */

    /* What an attempt dumps before its first step replaces only the records of the same tap and phase. */
    struct rd_table keys;
    uint32_t *latest_spans; /* By key: 1 + the position of its latest span. */
    struct rd_redone_span *spans;
    size_t key_capacity, span_count, span_capacity;
    struct rd_step_range span_steps; /* These hold every span. */
};

int rd_replaced_find(struct rd_replaced *replaced, struct rd_run *run, struct rd_rank *rank, struct rd_step_range steps,
                     struct rd_error *err);
/* Whether a later attempt has dumped this record's tap again, before its own first step. */
bool rd_replaced_by_tap(const struct rd_replaced *replaced, uint32_t attempt, const struct rd_tap_entry *tap,
                        struct rd_entry record);
/* This leaves it ready for use. */
void rd_replaced_free(struct rd_replaced *replaced);

#endif
