/* A run that is open for a question: the filter, the taps that have been met, and their records' facts. */
#ifndef RD_MODEL_READING_H
#define RD_MODEL_READING_H

#include "model/catalog.h"
#include "model/facts.h"

#define RD_NONE UINT32_MAX

struct rd_reading {
    struct rd_run *run;
    struct rd_filter filter;
    struct rd_catalog catalog;
    struct rd_fact_table facts;
    const struct rd_progress *progress; /* Or NULL. */
    uint64_t walked;                    /* Records, for the progress. */
    struct rd_error *err;               /* Every call that takes the reading fills this. */
};

/* Close it even after a failure. */
int rd_reading_open(struct rd_reading *reading, const char *path, const struct rd_filter *filter,
                    const struct rd_progress *progress, struct rd_error *err);
void rd_reading_close(struct rd_reading *reading);

/* It gets the number of the record's tap in the catalog. It returns 0 to go on, 1 to stop, or -ENOMEM. */
typedef int rd_record_visitor(void *arg, struct rd_cursor *cursor, uint32_t tap);
/* Visit the records that pass `filter`. Their facts last until the next record. Returns 0 or an error. */
int rd_reading_walk(struct rd_reading *reading, const struct rd_filter *filter, rd_record_visitor *visit, void *arg);

/* It is shown each record of another's pass over a run, which saves it a pass of its own. */
struct rd_onlooker {
    void (*see)(void *arg, struct rd_cursor *cursor, uint32_t tap);
    void *arg;
};

static inline const struct rd_facts *rd_record_facts(struct rd_reading *reading, const struct rd_record *record)
{
    return rd_facts_of(&reading->facts, record->attributes);
}

/* Whether a record with this place, which may be NULL, is less than its whole tensor. */
bool rd_is_part(const struct rd_record *record, const struct rd_shard_place *place);

/* What sort of program wrote the run. */
enum rd_producer rd_producer_of(struct rd_run *run);

/* How many modules the first model that was attached has, or SIZE_MAX if the run does not say. */
size_t rd_module_count(struct rd_run *run);

/* Whether hooks on a PyTorch model made the records. Otherwise the program dumped each one itself. */
static inline bool rd_producer_hooks_torch(enum rd_producer producer)
{
    return producer == RD_PRODUCER_ATTACH || producer == RD_PRODUCER_CALLBACK || producer == RD_PRODUCER_RUN;
}

/* A record that outlives its cursor, for an answer to name. It has no histogram. It is one block, which
 * the owner frees. */
struct rd_copy {
    struct rd_record record;
    struct rd_stats stats;
    uint32_t segment; /* It holds the payload, if that is present. */
    bool sealed;
    char texts[];
};

/* These two give NULL for lack of memory. */
struct rd_copy *rd_copy_of(const struct rd_record *record, uint32_t segment, bool sealed);
struct rd_copy *rd_copy_of_cursor(const struct rd_cursor *cursor);

/* What finds a record again. */
struct rd_address {
    uint32_t rank, attempt;
    int64_t step;
    uint64_t seq;
};

static inline struct rd_address rd_address_of(const struct rd_record *r)
{
    return (struct rd_address){.rank = r->rank, .attempt = r->attempt, .step = r->step, .seq = r->seq};
}

/* A filter for the step, the rank and the attempt of an address. */
struct rd_filter rd_filter_around(struct rd_address address);
/* Open a cursor at a record. The caller closes it, even after a failure. */
int rd_reading_seek(struct rd_reading *reading, struct rd_address address, struct rd_cursor **cursor);

#endif
