/* Exports. export.c goes through the run, and gives a format each step of each rank to write. */
#ifndef RD_EXPORT_H
#define RD_EXPORT_H

#include <stdio.h>

#include "format/json.h"
#include "model/batch.h"

#define RD_EXPORT_NAME_BYTES (2 * RD_MAX_NAME_BYTES + 128)

struct rd_step_attempt {
    int64_t step;
    uint32_t attempt;
};

struct rd_export {
    struct rd_sweep sweep; /* First, so that its callbacks can find the rest. */
    const struct rd_export_format *format;
    const char *root;
    mode_t file_mode;
    struct rd_batch *batch;
    struct rd_kept **step; /* The records to write, in execution order. */
    size_t count, capacity;
    struct rd_table names; /* Those that the step has used. */
    bool lacks_memory;
    /* A step that is too large for memory, or for one file, is written in parts. They are numbered from 0. */
    uint32_t part;
    uint32_t last_rank;
    int64_t last_step;              /* Of the batch before, or -1. */
    struct rd_step_attempt *shards; /* Where shards were written from. */
    size_t shard_count, shard_capacity;
    json_t *problems;
    uint32_t main_phase;
    uint64_t records, files, left_out, damaged;
    uint64_t payloads_copied; /* For the progress. */

    char start[16];        /* For Ascend: the tree's first folder, */
    uint32_t chosen_stats; /* and the bits of dump_stats. */
};

struct rd_export_format {
    const char *name;
    int (*begin)(struct rd_export *e, struct rd_error *err); /* Optional. */
    int (*write_step)(struct rd_export *e, struct rd_error *err);
};
extern const struct rd_export_format rd_npy_format, rd_safetensors_format, rd_ascend_format;

/* Fills a file. It may return RD_EXPORT_AGAIN from rd_export_payload to start the file again, or RD_EXPORT_NOTHING to
 * have no file after all. */
enum { RD_EXPORT_AGAIN = 1, RD_EXPORT_NOTHING };
typedef int (*rd_export_fill)(struct rd_export *e, FILE *out, void *arg, struct rd_error *err);

/* Create a file under the root, with its folders. It is whole or absent, and nothing is overwritten. */
int rd_export_file(struct rd_export *e, const char *folder, const char *name, rd_export_fill fill, void *arg,
                   struct rd_error *err);
/* Copy a present payload, as f32 if `widened`. One that is damaged is reported and no longer present: start again. */
int rd_export_payload(struct rd_export *e, struct rd_kept *record, bool widened, FILE *out, struct rd_error *err);

/* Count a record as written or as left out. */
static inline void rd_export_count(struct rd_export *e, bool written)
{
    if (written)
        e->records++;
    else
        e->left_out++;
}

/* A name that no other record of the step has, such as "lm_head.output.call1". It has the phase unless that is
 * the main one, and the model unless that is the first: "Critic.head.output.evaluation". */
void rd_export_name(struct rd_export *e, const struct rd_kept *record, char name[RD_EXPORT_NAME_BYTES]);
/* "step-000007", with the attempt if there may be several, and with any part after the first. */
struct rd_name rd_export_step_name(const struct rd_export *e);
/* A record as JSON, with where it went in place of where it was. The caller frees it. NULL means no memory. */
char *rd_export_json(struct rd_export *e, const struct rd_kept *record, const char *key, const char *value);

#endif
