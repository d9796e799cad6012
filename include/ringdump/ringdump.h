/* Write runs: dump tensors from host or device memory, step after step.
 *
 * Conventions, for every ringdump header:
 * - A call returns 0 (or a count) on success and a negative errno on failure. It then fills `err`, which may be NULL.
 * - A struct that begins with `size` starts from { .size = sizeof(struct ...) }, and zero picks a default. Non-zero
 *   bytes that this version does not know give -E2BIG. The size that it had in any earlier release is accepted.
 * - Text is UTF-8. Text returned through `char **` is the caller's, to free().
 * - A timeout below zero waits without limit. The library never prints. */
#ifndef RINGDUMP_H
#define RINGDUMP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RD_API __attribute__((visibility("default")))
#define RD_VERSION "0.3.0"
#define RD_MAX_DIMS 16

struct rd_error {
    int code;           /* The negative errno that the call returned. */
    char message[1020]; /* What failed, and what to try. */
};

/* The values of these four enums are stored in runs. */
enum rd_dtype {
    RD_BOOL = 1,
    RD_U8,
    RD_I8,
    RD_U16,
    RD_I16,
    RD_U32,
    RD_I32,
    RD_U64,
    RD_I64,
    RD_F16,
    RD_BF16,
    RD_F32,
    RD_F64,
    RD_F8_E5M2,
    RD_F8_E4M3, /* e4m3fn: no infinities. */
    RD_F8_E8M0,
    RD_F8_E5M2FNUZ,
    RD_F8_E4M3FNUZ,
    RD_F4, /* F4 and F6 tensors count elements, are contiguous, and fill whole bytes. */
    RD_F6_E2M3,
    RD_F6_E3M2,
    RD_C64,
    RD_C128,
};

enum rd_kind {
    RD_KIND_TENSOR,
    RD_KIND_INPUT,
    RD_KIND_OUTPUT,
    RD_KIND_GRAD_INPUT,
    RD_KIND_GRAD_OUTPUT,
    RD_KIND_PARAM,
    RD_KIND_PARAM_GRAD,
    RD_KIND_WORKSPACE,
    RD_KIND_BUFFER,
    RD_KIND_OPTIMIZER_STATE,
    /* These two have only statistics, and are what rd_check reads: see docs/check.md. */
    RD_KIND_UPDATED_PARAM,
    RD_KIND_UPDATE,
    /* These four are single numbers about the job. Each is named as its kind is, and has no model. */
    RD_KIND_LOSS,      /* What a backward pass starts from. */
    RD_KIND_RATE,      /* A group's learning rate at an update. The index is the group. */
    RD_KIND_GRAD_NORM, /* The L2 norm of all gradients. The last of a step is that of what the optimizer gets. */
    RD_KIND_CLIP,      /* What clipping by their norm multiplied the gradients by. */
    /* Which token each row of a model's tensors is. It is named "rows", and docs/format.md has its layout. */
    RD_KIND_ROWS,
};

/* The indices of the kind RD_KIND_ROWS. */
enum rd_rows_index { RD_ROWS_TAKEN_IN, RD_ROWS_CACHED, RD_ROWS_SAMPLED, RD_ROWS_IDS };

/* One row of such a record, whose dtype is RD_I64. */
struct rd_token_row {
    int64_t sequence;
    int64_t position; /* Among its sequence's real tokens, from 0. It is -1 for padding. */
    int64_t token;    /* Or -1 if that is not known. */
};

/* A probe is a call whose results the job does not use, such as a warm-up. It fires no trigger. */
enum rd_phase { RD_PHASE_TRAINING, RD_PHASE_EVALUATION, RD_PHASE_PROBE };

enum rd_device_type { RD_DEVICE_HOST, RD_DEVICE_CUDA, RD_DEVICE_OPENCL, RD_DEVICE_ASCEND };

/* The version of the library in use, as RD_VERSION is the header's. */
RD_API const char *rd_version(void);
/* "F32", "grad_output" and so on; NULL for a value that this version does not know. */
RD_API const char *rd_dtype_name(uint32_t dtype);
RD_API const char *rd_kind_name(uint32_t kind);
RD_API const char *rd_phase_name(uint32_t phase);

/* Configs. One thread at a time uses each; docs/config.md lists the options. */
struct rd_config;
RD_API int rd_config_create(struct rd_config **config, struct rd_error *err);
/* Each of the next three adds to the config, over what it had; a failure changes nothing. -EINVAL is an invalid config.
 * Set one option, as in rd_config_set(c, "arena_size", "2GiB", &err). A list is a JSON array. -ENOENT: no such option.
 */
RD_API int rd_config_set(struct rd_config *config, const char *option, const char *value, struct rd_error *err);
/* Take a JSON document with a `dump` object, a `ringdump` object, or both. */
RD_API int rd_config_parse(struct rd_config *config, const char *json, size_t nbytes, struct rd_error *err);
/* The same from a file. A dumper follows the file on a thread of its own, and takes in an edit at the next step. */
RD_API int rd_config_load(struct rd_config *config, const char *path, struct rd_error *err);
/* Have a dumper call `warn` for an unknown key, an invalid edit, a selector that matched nothing and the like. It runs
 * within rd_open, rd_step and rd_close. Warnings are recorded in the run in any case. */
RD_API int rd_config_on_warning(struct rd_config *config, void (*warn)(const char *message, void *arg), void *arg,
                                struct rd_error *err);
/* Keep RINGDUMP_CONFIG from going over this config. That is for a tool that writes a run within a job's environment. */
RD_API int rd_config_ignore_environment(struct rd_config *config, struct rd_error *err);
/* Say as JSON what the config will dump, with its warnings. */
RD_API int rd_config_describe(const struct rd_config *config, char **json, struct rd_error *err);
RD_API void rd_config_destroy(struct rd_config *config);

/* Open this rank's folder of the run at `path`, creating it if need be. A folder that was written before is
 * recovered, and gets a new attempt. `config` is copied, and may be NULL; the file that RINGDUMP_CONFIG names goes over
 * it. With a NULL path, the run goes to the dump_path. -EBUSY: the rank has a writer already.
 * A dumper belongs to its process: in a forked child every call on it gives -ECHILD. */
struct rd_dumper;
RD_API int rd_open(struct rd_dumper **dumper, const char *path, const struct rd_config *config, struct rd_error *err);

/* Open a device now, with the memory that the config needs there. Otherwise its first dump does that, in the middle of
 * a step, and may wait for all the device's streams. The arguments are those of struct rd_tensor. A device that fails
 * to open is not tried again, and its dumps are drops. Any thread. */
RD_API int rd_prepare_device(struct rd_dumper *dumper, uint32_t device, uint32_t device_index, void *stream,
                             struct rd_error *err);

/* Replace the config, from the next rd_step on. Any thread. Options of memory and disk keep their first values. */
RD_API int rd_reconfigure(struct rd_dumper *dumper, const struct rd_config *config, struct rd_error *err);

#define RD_TAP_KERNEL 0x1u  /* For dump_level: this is a kernel, not an op. */
#define RD_TAP_BY_NAME 0x2u /* Selected only where `include` or `layer` names it, as suits a module made of others. */

/* The tap is told, after each optimizer step, whether a loss scaler skipped it: dump a number that is not 0 if so.
 * That labels the steps, and makes no record. Once such a tap exists, a trigger from a gradient waits for its word. */
#define RD_TAP_SCALER 0x4u

#define RD_TAP_PARENT 0x8u /* The op contains other ops. */

/* The op is the model as a whole, so its outputs are what the job acts on. If it is a parent too, a tensor of more than
 * 1 MiB is stored as statistics only, unless `include` or `layer` names the op. The overflow, exception and watcher
 * scenes treat such an op as RD_TAP_BY_NAME. The taps of its gradients have the flag too. */
#define RD_TAP_MODEL 0x10u

/* `include` does not hide the tap, as suits a tensor that is dumped beside a model's. `exclude` does. */
#define RD_TAP_EXPLICIT 0x20u

/* The op is one operator within a module, and is named MODULE/OPERATOR. Selecting that module, or one around it,
 * selects the tap. It stores statistics alone unless the config itself sets `data` to tensor. It fires no trigger,
 * unless it is an output whose op type is "loss". */
#define RD_TAP_OPERATOR 0x40u

/* The tap's tensors are stored whole at every selected step and rank, whatever else the config says. */
#define RD_TAP_ALWAYS 0x80u

/* A tap is a place that tensors come from. Each text is at most 4096 bytes. */
struct rd_tap_info {
    uint32_t size;
    uint32_t kind; /* enum rd_kind */
    const char *name;
    const char *model;   /* Optional. */
    const char *op_type; /* Optional. */
    uint32_t index;      /* Position among an op's inputs or outputs. */
    uint32_t flags;      /* RD_TAP_ bits */
};

/* Find or make a tap; it lives until close. Any thread. This takes a lock and may allocate, so keep the result. */
struct rd_tap;
RD_API int rd_tap_get(struct rd_dumper *dumper, const struct rd_tap_info *info, struct rd_tap **tap,
                      struct rd_error *err);

/* 1 if a dump to this tap would be taken now, else 0: for tensors that cost something to get. While a graph is
 * being captured, that goes for every tap. Any thread. */
RD_API int rd_tap_selected(struct rd_tap *tap);
/* 0 if the current config has no use for this tap at any step, else 1. Any thread. */
RD_API int rd_tap_enabled(struct rd_tap *tap);
/* 1 if the current config stores or keeps this tap's tensors, and 0 if it takes their statistics at most. Any thread.
 */
RD_API int rd_tap_stores(struct rd_tap *tap);

/* No two records of a name, kind and index share a step, a phase and a call. If a record's call is taken, as when a
 * step is begun twice, it gets the next one that is free. */
#define RD_TENSOR_AT 0x1u         /* Use `step`, `phase` and `call` as given, not the current ones and the next call. */
#define RD_TENSOR_RECOMPUTED 0x2u /* Mark the record as a recomputation, as under activation checkpointing. */

struct rd_tensor {
    uint32_t size;
    uint32_t flags;
    const void *data;       /* A host or device pointer, or a cl_mem. NULL only if the tensor is empty. */
    uint64_t offset_bytes;  /* From `data` to the first element. */
    const int64_t *shape;   /* `ndim` sizes. */
    const int64_t *strides; /* In elements, of any sign; NULL for row-major. */
    uint32_t ndim;          /* 0 for a scalar. */
    uint32_t dtype;         /* enum rd_dtype */
    uint32_t device;        /* enum rd_device_type */
    uint32_t device_index;  /* The CUDA ordinal. For other devices it is only stored. */
    void *stream;           /* The stream or command queue whose earlier work produces the data. */
    int64_t step;
    uint32_t call;
    uint32_t attributes; /* From rd_attributes_get(), or 0. */
    uint32_t task_id;    /* A runtime's own ids, stored with the record. */
    uint32_t stream_id;
    uint32_t phase; /* enum rd_phase */
    uint32_t reserved;
};

/* Dump a snapshot. On return the copy is made (host) or queued on `stream` (device), so the caller may overwrite or
 * free the data in that stream's order. 0 means queued (not yet durable), or not selected.
 * -EAGAIN: there was no room, so the record is dropped and the run says so. After a background failure, every call
 * returns that failure.
 * Threads: any. It takes no lock and allocates nothing, except at a device's first use, to count a drop, for a step
 * other than the current one, and under opname_range. It waits only for room, up to `block_timeout`, and never if
 * `on_full` is drop. A tensor over a quarter of the arena goes in pieces, one such tensor at a time. */
RD_API int rd_dump(struct rd_tap *tap, const struct rd_tensor *tensor, struct rd_error *err);

/* rd_dump to the tap of this name and kind, which is made at its first use. Each call takes a lock to find the tap,
 * so it is not for a signal handler. */
RD_API int rd_dump_named(struct rd_dumper *dumper, const char *name, uint32_t kind, const struct rd_tensor *tensor,
                         struct rd_error *err);

/* Dump without the copy. On 0, leave the data alive and unchanged until release(arg) runs: exactly once, even if the
 * record is lost later, on the writer thread or within this call. It must not call ringdump. On an error it never
 * runs. Strided data is snapshotted instead. */
RD_API int rd_dump_borrowed(struct rd_tap *tap, const struct rd_tensor *tensor, void (*release)(void *arg), void *arg,
                            struct rd_error *err);

/* An op is a tap for each of its inputs, outputs and workspaces. */
struct rd_op_info {
    uint32_t size;
    uint32_t flags; /* RD_TAP_ bits */
    const char *name;
    const char *model; /* NULL for an op that is called outside any model. */
    const char *op_type;
    uint32_t input_count, output_count, workspace_count;
    uint32_t reserved;
};

/* Find or make an op, as rd_tap_get does a tap. */
struct rd_op;
RD_API int rd_op_get(struct rd_dumper *dumper, const struct rd_op_info *info, struct rd_op **op, struct rd_error *err);

/* An array that is NULL is left out, so an op that overwrites its inputs can dump them in a call before its launch. A
 * tensor with dtype 0 is an optional one that is absent. */
struct rd_op_call {
    uint32_t size;
    uint32_t flags; /* None yet. */
    const struct rd_tensor *inputs, *outputs, *workspaces;
    uint32_t task_id, stream_id;
};

/* rd_dump each of the op's tensors that the config selects at the current step. Returns the first error. */
RD_API int rd_dump_op(struct rd_op *op, const struct rd_op_call *call, struct rd_error *err);

/* CUDA graphs. Between begin and end, a dump from a stream that is being captured joins the graph, at any step; at
 * other times it is refused with -ENOTSUP, and recorded as a skip. A dumper serves one capture at a time, on one
 * device, and must not be closed during it. Each captured tensor takes device memory of its own. One that is not
 * selected joins too, switched off, so that a later config can select it. Dump nothing within a conditional node: it
 * would be recorded whether or not that ran. */
struct rd_graph;
RD_API int rd_graph_begin(struct rd_dumper *dumper, struct rd_graph **graph, struct rd_error *err);
/* Returns how many tensors have joined. */
RD_API int rd_graph_end(struct rd_graph *graph, struct rd_error *err);
/* Call this before each launch, with its stream, so that the graph reads just what the current config and step select.
 * Without it, the graph reads what was selected at its capture, and a tensor that is selected later is a skip. */
RD_API int rd_graph_prepare(struct rd_graph *graph, void *stream, struct rd_error *err);
/* Call this after each launch, with its stream, to rd_dump what it made at the current step. Returns the first error.
 */
RD_API int rd_graph_replayed(struct rd_graph *graph, void *stream, struct rd_error *err);
/* Only once the CUDA graph will not be launched again, which may be after the dumper has closed. */
RD_API void rd_graph_destroy(struct rd_graph *graph);

/* Record that a tensor of this tap could not be dumped at the current step, and why. Any thread. */
RD_API int rd_skip(struct rd_tap *tap, const char *reason, struct rd_error *err);

/* Intern a JSON object of at most 16 KiB, for rd_tensor.attributes. docs/format.md names the keys in use.
 * The set lasts until close, or until each get of it has been released. Any thread. Both calls take a lock. */
RD_API int rd_attributes_get(struct rd_dumper *dumper, const char *json, uint32_t *attributes, struct rd_error *err);
/* Balance one rd_attributes_get, so that attributes which keep changing do not pile up. Call it as soon
 * as the last dump with the id has returned: queued records, the flight recorder and graphs keep what they need.
 * 0 is harmless. Returns 0, -EINVAL for an id that is not in use, or -ECHILD. */
RD_API int rd_attributes_release(struct rd_dumper *dumper, uint32_t attributes);

/* One stretch of a dimension of a whole tensor. */
struct rd_shard_span {
    int64_t dim, start, length;
};

#define RD_SHARD_FLAT 0x1u /* The tensor has one dimension, and has the flattened whole's elements from `start` on. */

/* Where a tensor lies in the whole that one process would have. With only a shape, it is a replica. */
struct rd_shard {
    uint32_t size;
    uint32_t flags;
    const int64_t *shape;              /* The whole's `ndim` sizes. */
    const int64_t *offset;             /* Where the tensor begins in each dimension; NULL for zeros. */
    const struct rd_shard_span *spans; /* In the tensor's order. They replace the offset of the dimensions they name. */
    const char *other_attributes;      /* A JSON object, or NULL. */
    int64_t start;
    uint32_t ndim;
    uint32_t span_count;
    uint32_t term, term_count; /* If term_count is not 0, the tensor is one of so many terms of a sum. */
    uint32_t divisor;          /* What that sum is divided by, as for a mean. */
    uint32_t reserved;
};

/* rd_attributes_get for a tensor's place, so that readers join the ranks' records. *shard is copied.
 * -EINVAL if the place lies outside the whole. Any thread. It takes a lock, so get the id once for all steps. */
RD_API int rd_attributes_for_shard(struct rd_dumper *dumper, const struct rd_shard *shard, uint32_t *attributes,
                                   struct rd_error *err);

/* Begin a step (0 or more). A new dumper is at step 0. A new config takes effect here. Any thread.
 * It does no file I/O. Just after an edit of a config file, it waits up to 250 ms for the edit to be read.
 * If `on_nonfinite` is raise, it also waits for the statistics so far, and gives -EDOM once a NaN's tensors are
 * durable. The step begins all the same. Flush and close give that too, if they come first. */
RD_API int rd_step(struct rd_dumper *dumper, int64_t step, struct rd_error *err);

/* Set the phase of later dumps, skips and graph replays. A new dumper is in training, and rd_step leaves the phase as
 * it is. Each phase counts its own calls within a step. Any thread. It takes no lock. */
RD_API int rd_phase(struct rd_dumper *dumper, uint32_t phase, struct rd_error *err);

/* Catching failures; docs/failures.md explains each way. These calls are safe on any thread, and do not wait for the
 * disk: what they save becomes durable in the background, and a flush waits for it. */
#define RD_ARMED_RECORDER 0x1u
#define RD_ARMED_OVERFLOW 0x2u
#define RD_ARMED_EXCEPTION 0x4u
#define RD_ARMED_WATCHER 0x8u
#define RD_ARMED_REPLAY 0x10u /* At a trigger, the program is to save what it takes to run the step again. */
/* The RD_ARMED_ bits of the current config. */
RD_API uint32_t rd_armed(struct rd_dumper *dumper);

/* Save what the flight recorder holds, and the rest of this step. 1, or 0 if `max_triggers` are used up. */
RD_API int rd_trigger(struct rd_dumper *dumper, const char *cause, struct rd_error *err);

/* Wait, up to `block_timeout`, until every dump so far has been judged. Returns how many triggers have fired in all,
 * or -ETIMEDOUT. It waits for the devices, but makes nothing durable. */
RD_API int rd_await_triggers(struct rd_dumper *dumper, struct rd_error *err);

/* Report that this tap's op has failed, which saves the tensors of its latest call. `stack` stands for the host's call
 * stack, and may be NULL. For a failure that is known only by stream and task, see rd_global_exception_add. */
RD_API int rd_exception(struct rd_tap *tap, const char *message, const char *stack, struct rd_error *err);

/* In the watcher scene, dump the memory of `watched` again, as it is after the op of `after`; otherwise do nothing.
 * rd_dump_op does this itself, so a watched op's outputs must stay allocated until the step ends. It takes a lock. */
RD_API int rd_watch(struct rd_tap *after, struct rd_tap *watched, const struct rd_tensor *tensor, struct rd_error *err);

/* Store a named blob or text of at most 2 GiB with the run, such as the model's graph. `media_type` may be NULL.
 * It is written within the call, and durable after the next flush. Any thread. It keeps to max_disk (-EDQUOT) and to
 * min_free (-ENOSPC). If it cannot be stored, the run gets a warning that says why, and dumping goes on. */
RD_API int rd_attach(struct rd_dumper *dumper, const char *name, const char *media_type, const void *data,
                     size_t nbytes, struct rd_error *err);

struct rd_attachment {
    const char *name, *media_type;
    const void *data;
    size_t nbytes;
};
/* Store attachments that are of use only together: all of them, or none. `name` stands for them in messages. If
 * `least_bytes` cannot fit, none is asked for. `next` returns 1 with a part, which must last until its next call, or 0
 * at the end, or a negative errno with `err` filled. It runs on the calling thread. The rest is as for rd_attach. */
RD_API int rd_attach_all(struct rd_dumper *dumper, const char *name, uint64_t least_bytes,
                         int (*next)(struct rd_attachment *part, void *arg, struct rd_error *err), void *arg,
                         struct rd_error *err);

/* Wait until every dump that returned before this call is durable and released. Any thread.
 * Returns the first background failure, or -ETIMEDOUT. Drops are no failure: see the counters. */
RD_API int rd_flush(struct rd_dumper *dumper, int64_t timeout_ms, struct rd_error *err);

/* Flush, seal and free; NULL is harmless. No other call on this dumper or its taps may run beside or after it.
 * On -ETIMEDOUT or -EINTR the dumper lives on, still closing: call again, or leave it. Meanwhile any call that would
 * add to the run gives -ESHUTDOWN. */
RD_API int rd_close(struct rd_dumper *dumper, int64_t timeout_ms, struct rd_error *err);

/* Set a function that a dump, flush or close calls on its own thread before it waits, and every 50 ms while it does.
 * A non-zero result ends the wait with -EINTR; a dump is then dropped. Set it before other threads use the dumper. */
RD_API int rd_on_wait(struct rd_dumper *dumper, int (*interrupted)(void *arg), void *arg, struct rd_error *err);

struct rd_counters {
    uint32_t size;
    uint32_t rank;
    uint32_t attempt;
    uint32_t ring_high_water; /* In slots. */
    uint64_t records;         /* Written so far. After a flush, that is all that were not dropped or skipped. */
    uint64_t bytes;           /* Their payload. */
    uint64_t dropped;
    uint64_t skipped;
    uint64_t blocked_ns; /* Time that producers waited for room, summed. */
    uint64_t arena_high_water_bytes;
    uint64_t staging_high_water_bytes;
    const char *io_path; /* Static text, such as "io_uring, registered buffers, O_DIRECT". */
    uint64_t triggers;
    uint64_t fetched_bytes;  /* From devices to the host. */
    uint64_t pinned_records; /* Snapshots from devices that went straight to pinned memory. */
};

/* Fill `counters`, whose `size` the caller sets. Any thread. */
RD_API int rd_counters_get(struct rd_dumper *dumper, struct rd_counters *counters, struct rd_error *err);

/* Report as JSON what this machine offers for dumping into `folder`, and what to do about each lack. It measures the
 * disk by writing for about a second, and removes what it wrote. */
RD_API int rd_doctor(const char *folder, char **json, struct rd_error *err);

#ifdef __cplusplus
}
#endif
#endif
