/* Read runs: sealed, live or crashed. The conventions of ringdump.h apply.
 * One thread at a time uses a run and its cursors. The structs that the library hands out may grow at the end. */
#ifndef RINGDUMP_READER_H
#define RINGDUMP_READER_H

#include "ringdump.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Open the run as it stands now. */
struct rd_run;
RD_API int rd_run_open(struct rd_run **run, const char *path, struct rd_error *err);
/* Take in what live writers have added since. The run must have no open cursor. */
RD_API int rd_run_refresh(struct rd_run *run, struct rd_error *err);
RD_API void rd_run_close(struct rd_run *run);

/* What the index says of the whole run. This reads no payload. A drop, a skip or a crash counts only if later attempts
 * have not replaced its steps. */
struct rd_status {
    uint64_t records;
    uint64_t dropped; /* Records lost to a full ring or a failure. */
    uint64_t skipped;
    int64_t first_step, last_step; /* first > last if there is no step. */
    uint32_t ranks;
    uint32_t missing_ranks; /* Ranks that were expected to dump, and have no folder. */
    uint32_t live_ranks;    /* Ranks with a writer now. */
    uint32_t cut_attempts;  /* Attempts that crashed or failed, so their last records may be missing. */
    uint32_t damaged_files; /* Files that are damaged or gone, or that do not belong to this run and rank. */
    uint32_t evicted_files; /* Index files that the disk quota removed. */
    uint32_t complete;      /* 1 if nothing above says that a record may be missing. */
    uint32_t replaced_gaps; /* Attempts that may lack records in their replaced steps. */
};
RD_API const struct rd_status *rd_run_status(const struct rd_run *run);
/* The mode for a file that holds this run's data. It is the `file_mode` that the run was written with, as its index
 * files have it now. If they differ, it allows only what all of them allow. The owner may always read and write. */
RD_API uint32_t rd_run_file_mode(const struct rd_run *run);

#define RD_FILTER_STEPS 0x1u /* Each of these bits switches on its fields. */
#define RD_FILTER_RANK 0x2u
#define RD_FILTER_ATTEMPT 0x4u
#define RD_FILTER_SEQ 0x8u
#define RD_FILTER_ALL_ATTEMPTS 0x10u /* Without this or an attempt, what a later attempt replaced is left out. */
#define RD_FILTER_NEW 0x20u          /* Only what the last refresh took in. */
#define RD_FILTER_INDEX 0x40u
#define RD_FILTER_CALL 0x80u

struct rd_step_range {
    int64_t first, last; /* Both included. */
};

/* A record must pass every part of a filter. It passes a list if it matches any item, or if the list is empty. */
struct rd_filter {
    uint32_t size;
    uint32_t flags;
    int64_t first_step, last_step; /* Both included. */
    uint32_t rank, attempt;
    uint64_t seq;
    const char *name; /* The exact name, */
    const char *glob; /* or a pattern with *, ? and [...]. A name always matches itself. */
    const char *model;
    uint64_t kinds; /* Bit (1 << kind) for each kind wanted; 0 for all. */
    uint32_t index, call;
    const char *const *more_globs; /* A name may match one of these in place of `glob`. */
    const char *const *excludes;   /* Patterns too. A name that matches one of them never passes. */
    const struct rd_step_range *step_ranges;
    const uint32_t *ranks;
    uint32_t more_glob_count, exclude_count, step_range_count, rank_count;
    uint64_t phases; /* Bit (1 << phase) for each phase wanted; 0 for all. */
};

union rd_number {
    double f;   /* For floating-point dtypes. */
    int64_t i;  /* For signed integers. */
    uint64_t u; /* For unsigned integers and bool. */
};

/* min, max, mean and l2 cover the finite values, and mean nothing when `finite` is 0. A dtype without statistics
 * (docs/format.md) has only the hash, and `numeric` is 0. */
struct rd_stats {
    union rd_number min, max;
    double mean, l2;
    uint64_t finite, nan, pos_inf, neg_inf, zeros;
    uint64_t hash;
    uint32_t numeric;
};

#define RD_HISTOGRAM_BINS 280
#define RD_HISTOGRAM_LOWEST (-150)

/* A float tensor's finite values other than zeros, by the binary exponent of their magnitude, rounded up. With
 * e = RD_HISTOGRAM_LOWEST + i, counts[i] has those above 2^(e-1) and up to 2^e. The first bin also has all smaller
 * values, and the last all larger ones, which only F64 can have. Histograms merge by adding their counts. */
struct rd_histogram {
    double largest;      /* The largest of the magnitudes, or 0. */
    uint32_t first, end; /* Only counts[first] to counts[end - 1] may be read. The other bins are empty. */
    uint64_t counts[RD_HISTOGRAM_BINS];
};

enum rd_payload {
    RD_PAYLOAD_PRESENT,
    RD_PAYLOAD_STATS_ONLY, /* None was written. */
    RD_PAYLOAD_EVICTED,    /* The disk quota removed it. */
    RD_PAYLOAD_LOST,       /* A crash came before it was durable. */
    RD_PAYLOAD_DAMAGED,    /* Its file, or a part of its index, is gone. */
};

struct rd_record {
    uint32_t rank, attempt;
    int64_t step;
    uint64_t seq; /* Execution order within the rank and attempt. */
    const char *model, *op_type, *name;
    uint32_t kind, index, call;
    uint32_t flags;     /* RD_TENSOR_RECOMPUTED */
    uint32_t tap_flags; /* RD_TAP_ bits */
    uint32_t dtype, ndim;
    int64_t shape[RD_MAX_DIMS];
    uint64_t nbytes;
    uint64_t time_ns; /* Since 1970, at the dump call. */
    uint32_t device, device_index, task_id, stream_id;
    const char *attributes;       /* A JSON object, or NULL. */
    const struct rd_stats *stats; /* Or NULL. */
    uint32_t payload;             /* enum rd_payload */
    uint32_t phase;               /* enum rd_phase */

    const struct rd_histogram *histogram; /* NULL unless the option `histogram` was set, and the dtype is a float. */
};

/* Walk the records that pass `filter` (NULL for all) by rank, attempt and seq, in bounded memory. */
struct rd_cursor;
RD_API int rd_cursor_open(struct rd_cursor **cursor, struct rd_run *run, const struct rd_filter *filter,
                          struct rd_error *err);
/* 1 and a record that is valid until the next call, or 0 at the end. Damaged parts of the index are passed over, and
 * counted in the run's status. */
RD_API int rd_cursor_next(struct rd_cursor *cursor, const struct rd_record **record, struct rd_error *err);
/* Read a part of the current record's packed bytes, checked against their checksums.
 * -ENODATA: there is no payload, and the message says why. -EBADMSG: it is damaged. */
RD_API int rd_cursor_read(struct rd_cursor *cursor, uint64_t offset_bytes, void *buffer, size_t nbytes,
                          struct rd_error *err);
/* Read `count` elements from element `first` on, each widened to the member of rd_number that suits its dtype.
 * A complex element gives two numbers. -ENOTSUP for the F4 and F6 dtypes. */
RD_API int rd_cursor_values(struct rd_cursor *cursor, uint64_t first, union rd_number *values, size_t count,
                            struct rd_error *err);
/* The current record as one line of JSON, as `ringdump ls --json` prints it. */
RD_API int rd_cursor_json(struct rd_cursor *cursor, char **json, struct rd_error *err);
RD_API void rd_cursor_close(struct rd_cursor *cursor);

/* Find the highest step with a record that passes the filter, or -1. Evaluation counts only if no training
 * record passes, and probes only if nothing else does. This reads from the end of the run. */
RD_API int rd_run_last_step(struct rd_run *run, const struct rd_filter *filter, int64_t *step, struct rd_error *err);

/* Say in `err` why no record passes a filter. -ENODATA: it was dropped or skipped. -ENOENT: it was never dumped, and
 * the message has the nearest name, or the steps and kinds that this name has. */
RD_API int rd_run_explain(struct rd_run *run, const struct rd_filter *filter, struct rd_error *err);

/* Call `each` with every event that passes the filter (drops, skips, errors, attachments and so on), as a line of
 * JSON. A non-zero result from it ends the walk, and is returned. */
RD_API int rd_run_events(struct rd_run *run, const struct rd_filter *filter, int (*each)(const char *json, void *arg),
                         void *arg, struct rd_error *err);

/* Read the latest attachment of this name that the filter's rank and attempt allow. The caller frees *data. */
RD_API int rd_run_attachment(struct rd_run *run, const struct rd_filter *filter, const char *name, void **data,
                             size_t *nbytes, struct rd_error *err);

/* Told now and then how far long work has come, in any unit. A non-zero result stops it with -ECANCELED. */
struct rd_progress {
    int (*report)(uint64_t done, uint64_t total, void *arg);
    void *arg;
};

enum rd_verdict { RD_CLEAN = 0, RD_FOUND = 1, RD_INCOMPLETE = 3 };

/* Check every checksum of the run. Returns a verdict, and a report in *json. `progress` may be NULL. */
RD_API int rd_verify(const char *path, const struct rd_progress *progress, char **json, struct rd_error *err);
/* Seal what crashed writers left, and report it in *json. Ranks with a live writer give -EBUSY. */
RD_API int rd_recover(const char *path, char **json, struct rd_error *err);

/* Answers; docs/answers.md explains them and their JSON. Each streams its runs, and returns a verdict. `filter`,
 * `options` and `progress` may be NULL. */

/* Say what a run holds and what it lacks, from its index alone. RD_FOUND means damage. */
RD_API int rd_info(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
                   struct rd_error *err);

/* Merge each tensor's histograms over its shards and steps, and say how it would fit f16, e4m3 and e5m2.
 * -ENODATA: the records have no histograms. -ENOENT: none of a float dtype passes the filter. */
RD_API int rd_histograms(const char *path, const struct rd_filter *filter, const struct rd_progress *progress,
                         char **json, struct rd_error *err);

/* Find the first record that is not finite. */
RD_API int rd_nan(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
                  struct rd_error *err);
/* The same, but set nothing aside: no mask's -inf, no probe, and no gradient of a step that a loss scaler skipped. */
RD_API int rd_nan_strict(const char *path, const struct rd_filter *filter, const struct rd_progress *progress,
                         char **json, struct rd_error *err);

/* Look for silent training bugs, such as replicas that differ or a layer that never learns. */
RD_API int rd_check(const char *path, const struct rd_filter *filter, const struct rd_progress *progress, char **json,
                    struct rd_error *err);

#define RD_DIFF_EXACT 0x1u
/* These two are for different implementations of one model: see docs/ports.md. The first implies the second. */
#define RD_DIFF_BY_VALUES 0x2u    /* Pair tensors by their values, whatever their names. */
#define RD_DIFF_ALIGN_TOKENS 0x4u /* Ignore padding, and join the steps of decoding. */

struct rd_diff_options {
    uint32_t size;
    uint32_t flags;
    const char *noise;      /* The path of a healthy run, whose error against `a` sets each record's tolerance. */
    const char *names;      /* A JSON object from names or patterns in `a` to those in `b`. */
    double tolerance;       /* Of the relative L2 error; 0 picks one by each record's precision. */
    const char *save_names; /* With RD_DIFF_BY_VALUES: a file for the name map. It replaces only another name map. */
    const char *precision;  /* What a run computed in, if it does not say: a dtype, "TF32", or a type such as "Q8_0". */
};

/* Find where run `b` first parts from run `a`. */
RD_API int rd_diff(const char *a, const char *b, const struct rd_filter *filter, const struct rd_diff_options *options,
                   const struct rd_progress *progress, char **json, struct rd_error *err);

/* Write a page of HTML on run `a`, and on how `b` differs unless that is NULL. It replaces only an HTML page. */
RD_API int rd_report(const char *a, const char *b, const char *page, const struct rd_filter *filter,
                     const struct rd_diff_options *options, const struct rd_progress *progress, char **json,
                     struct rd_error *err);

/* Write records into `folder` as "npy", "safetensors" or "ascend". It overwrites nothing. */
RD_API int rd_export(const char *path, const char *format, const char *folder, const struct rd_filter *filter,
                     const struct rd_progress *progress, char **json, struct rd_error *err);
/* Write into `folder` the tensors of the operator in which a NaN arose, and a script that runs it alone. If the run
 * lacks those tensors, it takes them from the run's latest replay. It overwrites nothing. */
RD_API int rd_repro(const char *path, const char *folder, const struct rd_filter *filter,
                    const struct rd_progress *progress, char **json, struct rd_error *err);
/* Make a new run from a tree of Ascend dump files. A damaged file is named, and the rest are imported. */
RD_API int rd_import(const char *folder, const char *path, const struct rd_progress *progress, char **json,
                     struct rd_error *err);
/* The same for a folder or a file in `format`: npy, npz, safetensors or ascend. If that is NULL, the files decide.
 * docs/exchange.md gives the rules for names, steps and order. */
RD_API int rd_import_as(const char *folder, const char *format, const char *path, const struct rd_progress *progress,
                        char **json, struct rd_error *err);

#ifdef __cplusplus
}
#endif
#endif
