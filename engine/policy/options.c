#include "policy/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "format/folder.h"
#include "policy/values.h"

#define AT(member) offsetof(struct rd_settings, member)
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define HUGE_SIZE ((uint64_t)1 << 60)

const char *const rd_trigger_stat_names[] = {"absmax", "l2", "mean", NULL};
const char *const rd_trigger_signal_names[] = {"none", "SIGUSR1", "SIGUSR2", NULL};

const struct rd_option rd_options[] = {
    {.name = "include",
     .type = RD_OPTION_PATTERNS,
     .live = true,
     .offset = AT(include),
     .help = "Dump only names that match one of these patterns."},
    {.name = "exclude",
     .type = RD_OPTION_PATTERNS,
     .live = true,
     .offset = AT(exclude),
     .help = "Leave out names that match one of these patterns."},
    {.name = "kinds",
     .type = RD_OPTION_CHOICES,
     .live = true,
     .offset = AT(kinds),
     .choices = rd_kind_names,
     .help = "Dump only these kinds."},
    {.name = "steps", .type = RD_OPTION_RANGES, .live = true, .offset = AT(steps), .help = "Dump only at these steps."},
    {.name = "every",
     .type = RD_OPTION_COUNT,
     .live = true,
     .offset = AT(every),
     .fallback = "1",
     .least = 1,
     .most = INT64_MAX,
     .help = "Dump only at steps that are a multiple of this."},
    {.name = "ranks", .type = RD_OPTION_RANGES, .live = true, .offset = AT(ranks), .help = "Dump only on these ranks."},
    {.name = "one_request_in",
     .type = RD_OPTION_COUNT,
     .offset = AT(one_request_in),
     .fallback = "1",
     .least = 1,
     .most = INT64_MAX,
     .help = "In vLLM, dump one request in this many, chosen by a hash of its id."},
    {.name = "data",
     .type = RD_OPTION_CHOICE,
     .live = true,
     .offset = AT(data),
     .fallback = "tensor",
     .choices = CHOICES("tensor", "stats"),
     .help = "Store each tensor, or only its statistics. Operators store tensors only if you set this."},
    {.name = "stats",
     .type = RD_OPTION_SWITCH,
     .live = true,
     .offset = AT(stats),
     .fallback = "true",
     .help = "Compute statistics for stored tensors too."},
    {.name = "histogram",
     .type = RD_OPTION_SWITCH,
     .live = true,
     .offset = AT(histogram),
     .fallback = "false",
     .help = "Add a histogram by binary exponent to the statistics of float tensors. It implies stats."},
    {.name = "keep_last",
     .type = RD_OPTION_COUNT,
     .live = true,
     .offset = AT(keep_last),
     .most = 1000000,
     .help = "Arm the flight recorder: write statistics, and keep the tensors of this step and so many before it in "
             "memory until a trigger."},
    {.name = "keep_size",
     .type = RD_OPTION_SIZE,
     .offset = AT(keep_size),
     .fallback = "1GiB",
     .least = 64 * RD_KIB,
     .most = 1024 * RD_GIB,
     .help = "Host memory for the tensors that the flight recorder, overflow and exception dumps keep, with their "
             "attributes."},
    {.name = "on_nonfinite",
     .type = RD_OPTION_CHOICE,
     .live = true,
     .offset = AT(on_nonfinite),
     .choices = CHOICES("ignore", "dump", "raise"),
     .help = "Whether a NaN or an infinity is a trigger, and then an error too. Unset, it is dump if keep_last or "
             "replay is set."},
    {.name = "on_spike",
     .type = RD_OPTION_CHOICE,
     .live = true,
     .offset = AT(on_spike),
     .choices = CHOICES("ignore", "dump"),
     .help = "Whether a spike is a trigger. Unset, it is dump if keep_last or replay is set, unless on_nonfinite is "
             "ignore, or trigger_above or trigger_jump is set."},
    {.name = "trigger_stat",
     .type = RD_OPTION_CHOICE,
     .live = true,
     .offset = AT(trigger_stat),
     .fallback = "absmax",
     .choices = rd_trigger_stat_names,
     .help = "The statistic that the next two look at, without its sign."},
    {.name = "trigger_above",
     .type = RD_OPTION_REAL,
     .live = true,
     .offset = AT(trigger_above),
     .help = "Trigger when it is over this."},
    {.name = "trigger_jump",
     .type = RD_OPTION_REAL,
     .live = true,
     .offset = AT(trigger_jump),
     .least = 1,
     .help = "Trigger when it is over this many times its recent average for that tensor."},
    {.name = "trigger_names",
     .type = RD_OPTION_PATTERNS,
     .live = true,
     .offset = AT(trigger_names),
     .help = "Only the values of names that match one of these patterns can trigger."},
    {.name = "trigger_signal",
     .type = RD_OPTION_CHOICE,
     .offset = AT(trigger_signal),
     .fallback = "none",
     .choices = rd_trigger_signal_names,
     .help = "Trigger on this signal."},
    {.name = "replay",
     .type = RD_OPTION_SWITCH,
     .offset = AT(replay),
     .fallback = "false",
     .help = "At a trigger, have an attached PyTorch model save what it takes to replay the step. This does not arm "
             "the flight recorder."},
    {.name = "max_triggers",
     .type = RD_OPTION_COUNT,
     .live = true,
     .offset = AT(max_triggers),
     .fallback = "1",
     .most = INT64_MAX,
     .help = "How many triggers may fire."},
    {.name = "fatal_signals",
     .type = RD_OPTION_SWITCH,
     .offset = AT(fatal_signals),
     .fallback = "false",
     .help = "On SIGSEGV, SIGBUS, SIGABRT and SIGTERM, save what is queued or kept before the signal goes on."},
    {.name = "signal_timeout",
     .type = RD_OPTION_DURATION,
     .offset = AT(signal_timeout_ns),
     .fallback = "10s",
     .most = 3600 * RD_SECOND,
     .help = "The longest that this holds up a signal."},
    {.name = "on_full",
     .type = RD_OPTION_CHOICE,
     .live = true,
     .offset = AT(on_full),
     .fallback = "block",
     .choices = CHOICES("block", "drop"),
     .help = "What a dump does when the disk is behind. Every drop is recorded in the run."},
    {.name = "block_timeout",
     .type = RD_OPTION_DURATION,
     .live = true,
     .offset = AT(block_timeout_ns),
     .fallback = "30s",
     .most = 86400 * RD_SECOND,
     .help = "How long a dump waits for room. Then records drop until there is some. Keep it far below the timeout "
             "of your collectives."},
    {.name = "max_disk",
     .type = RD_OPTION_SIZE,
     .offset = AT(max_disk),
     .least = 4 * RD_MIB,
     .most = HUGE_SIZE,
     .help = "The most that each rank's folder may hold. The oldest payloads go first, and statistics last."},
    {.name = "min_free",
     .type = RD_OPTION_SIZE,
     .offset = AT(min_free),
     .most = HUGE_SIZE,
     .help = "Disk space to leave free. Unset, it is 2% of the disk, from 2MiB to 1GiB."},
    {.name = "arena_size",
     .type = RD_OPTION_SIZE,
     .offset = AT(arena_size),
     .fallback = "256MiB",
     .least = 64 * RD_KIB,
     .most = 64 * RD_GIB,
     .help = "Memory for snapshots, on each device whose tensors are stored or kept. Make it hold one step's tensors."},
    {.name = "arena",
     .type = RD_OPTION_CHOICE,
     .offset = AT(arena),
     .fallback = "auto",
     .choices = CHOICES("auto", "pinned"),
     .help =
         "Where a device's arena is. With auto it is on the device, unless that has no room or an exception scene is "
         "armed. Otherwise it is in pinned host memory."},
    {.name = "digest",
     .type = RD_OPTION_CHOICE,
     .offset = AT(digest),
     .fallback = "auto",
     .choices = CHOICES("auto", "device", "host"),
     .help = "Who computes the statistics and checksums of a device's tensors. With auto the device does, except that "
             "the host digests what an OpenCL CPU stores."},
    {.name = "digest_threads",
     .type = RD_OPTION_COUNT,
     .offset = AT(digest_threads),
     .fallback = "1",
     .most = RD_MAX_DIGEST_THREADS,
     .help = "How many threads compute statistics and checksums on the host. The writer always counts as one."},
    {.name = "staging_size",
     .type = RD_OPTION_SIZE,
     .offset = AT(staging_size),
     .fallback = "48MiB",
     .least = 256 * RD_KIB,
     .most = RD_GIB,
     .help =
         "Pinned host memory for the writes that are under way. Snapshots of host memory are written from the arena."},
    {.name = "ring_slots",
     .type = RD_OPTION_COUNT,
     .offset = AT(ring_slots),
     .fallback = "16384",
     .least = 2,
     .most = 1 << 22,
     .help = "How many records can be queued, rounded up to a power of two. A slot takes 320 bytes."},
    {.name = "segment_size",
     .type = RD_OPTION_SIZE,
     .offset = AT(segment_size),
     .fallback = "1GiB",
     .least = 64 * RD_KIB,
     .most = 1024 * RD_GIB,
     .help = "The size at which a safetensors file is sealed. A larger tensor still stays in one file."},
    {.name = "rank",
     .type = RD_OPTION_COUNT,
     .offset = AT(rank),
     .most = RD_MAX_RANK,
     .help = "This process's rank. Unset, it comes from torch.distributed or the launcher, else it is 0."},
    {.name = "world_size",
     .type = RD_OPTION_COUNT,
     .offset = AT(world_size),
     .least = 1,
     .most = RD_MAX_RANK + 1,
     .help = "How many ranks a reader expects. If this and rank are unset, it comes from where the rank does."},
    {.name = "file_mode",
     .type = RD_OPTION_MODE,
     .offset = AT(file_mode),
     .fallback = "0600",
     .least = 0600,
     .most = 0777,
     .help = "The mode of new files. Folders get it too, with search permission for whoever may read."},
    {.name = "io",
     .type = RD_OPTION_CHOICE,
     .offset = AT(io),
     .fallback = "auto",
     .choices = CHOICES("auto", "unregistered", "pwrite", "buffered", "null"),
     .help = "Force a fallback of the I/O path. null writes nothing, to measure the rest: it keeps no run."},
    {.name = "producer",
     .type = RD_OPTION_CHOICE,
     .offset = AT(producer),
     .fallback = "c",
     .choices = CHOICES("c", "python", "attach", "callback", "run", "ggml", "import"), /* As in enum rd_producer. */
     .help = "What writes the run, so that the advice in answers fits it. ringdump's own front ends set this."},
    {.name = NULL},
};

const struct rd_option *rd_option_find(const char *name, const char **nearest)
{
    const char *names[rd_countof(rd_options)];
    for (size_t i = 0; i < rd_countof(rd_options); i++) {
        names[i] = rd_options[i].name;
        if (names[i] && !strcmp(names[i], name))
            return &rd_options[i];
    }
    *nearest = rd_nearest(name, names);
    return NULL;
}

static int parse_number(const struct rd_option *option, json_t *value, const char *place, uint64_t *number,
                        struct rd_error *err)
{
    int rc;
    if (option->type == RD_OPTION_MODE)
        rc = rd_value_mode(value, place, number, err);
    else
        rc = rd_value_amount(value, option->type, place, number, err);
    if (rc < 0)
        return rc;
    if (*number >= option->least && *number <= option->most)
        return 0;
    return rd_fail(err, -EINVAL, "%s: must be from %s to %s", place, rd_amount_text(option->type, option->least).text,
                   rd_amount_text(option->type, option->most).text);
}

int rd_option_parse(const struct rd_option *option, json_t *value, struct rd_settings *settings, struct rd_error *err)
{
    char place[64];
    snprintf(place, sizeof(place), "ringdump.%s", option->name);
    void *member = (char *)settings + option->offset;
    switch (option->type) {
    case RD_OPTION_PATTERNS:
        return rd_value_patterns(value, place, member, err);
    case RD_OPTION_RANGES:
        return rd_value_ranges(value, place, member, err);
    case RD_OPTION_REAL:
        return rd_value_real(value, (double)option->least, place, member, err);
    case RD_OPTION_SWITCH:
        return rd_value_switch(value, place, member, err);
    case RD_OPTION_CHOICE:
        return rd_value_choice(value, option->choices, place, member, err);
    case RD_OPTION_CHOICES:
        return rd_value_choices(value, option->choices, place, member, err);
    default:
        return parse_number(option, value, place, member, err);
    }
}

static size_t member_bytes(const struct rd_option *option)
{
    if (option->type == RD_OPTION_RANGES)
        return sizeof(struct rd_ranges);
    if (option->type == RD_OPTION_PATTERNS)
        return sizeof(json_t *);
    return sizeof(uint64_t);
}

void rd_option_swap(const struct rd_option *option, struct rd_settings *a, struct rd_settings *b)
{
    const struct rd_settings old_a = *a;
    memcpy((char *)a + option->offset, (const char *)b + option->offset, member_bytes(option));
    memcpy((char *)b + option->offset, (const char *)&old_a + option->offset, member_bytes(option));
}

static int set_default(const struct rd_option *option, struct rd_settings *settings, struct rd_error *err)
{
    if (!option->fallback) {
        /* An unset list is all zeros. An unset number is all ones, which is RD_UNSET or a NaN. */
        bool list = option->type == RD_OPTION_PATTERNS || option->type == RD_OPTION_RANGES;
        memset((char *)settings + option->offset, list ? 0 : 0xff, member_bytes(option));
        return 0;
    }
    json_t *value = json_string(option->fallback);
    if (!value)
        return rd_fail_memory(err);
    int rc = rd_option_parse(option, value, settings, err);
    json_decref(value);
    return rc;
}

int rd_settings_parse(struct rd_settings *settings, json_t *object, json_t *warnings, struct rd_error *err)
{
    *settings = (struct rd_settings){};
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const char *nearest;
        if (!rd_option_find(key, &nearest))
            rd_warn_unknown(warnings, "ringdump", key, nearest);
    }
    for (const struct rd_option *option = rd_options; option->name; option++) {
        value = json_object_get(object, option->name);
        int rc;
        if (value && !json_is_null(value))
            rc = rd_option_parse(option, value, settings, err);
        else
            rc = set_default(option, settings, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

void rd_settings_free(struct rd_settings *settings)
{
    json_decref(settings->include);
    json_decref(settings->exclude);
    json_decref(settings->trigger_names);
    free(settings->steps.items);
    free(settings->ranks.items);
    *settings = (struct rd_settings){};
}
