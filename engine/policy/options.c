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
    {"include", RD_OPTION_PATTERNS, true, AT(include), .help = "Dump only names that match one of these patterns."},
    {"exclude", RD_OPTION_PATTERNS, true, AT(exclude), .help = "Leave out names that match one of these patterns."},
    {"kinds", RD_OPTION_CHOICES, true, AT(kinds), .choices = rd_kind_names, .help = "Dump only these kinds."},
    {"steps", RD_OPTION_RANGES, true, AT(steps), .help = "Dump only at these steps."},
    {"every", RD_OPTION_COUNT, true, AT(every), "1", 1, INT64_MAX,
     .help = "Dump only at steps that are a multiple of this."},
    {"ranks", RD_OPTION_RANGES, true, AT(ranks), .help = "Dump only on these ranks."},
    {"data", RD_OPTION_CHOICE, true, AT(data), "tensor", .choices = CHOICES("tensor", "stats"),
     .help = "Store each tensor, or only its statistics."},
    {"stats", RD_OPTION_SWITCH, true, AT(stats), "true", .help = "Compute statistics for stored tensors too."},
    {"keep_last", RD_OPTION_COUNT, true, AT(keep_last), NULL, 0, 1000000,
     .help = "Arm the flight recorder: write statistics, and keep the tensors of this step and so many before it in "
             "memory until a trigger."},
    {"keep_size", RD_OPTION_SIZE, false, AT(keep_size), "1GiB", 64 * RD_KIB, 1024 * RD_GIB,
     .help = "Host memory for the tensors that the flight recorder, overflow and exception dumps keep."},
    {"on_nonfinite", RD_OPTION_CHOICE, true, AT(on_nonfinite), .choices = CHOICES("ignore", "dump", "raise"),
     .help =
         "Whether a NaN or an infinity is a trigger, and then an error too. Unset, it is dump if keep_last is set."},
    {"trigger_stat", RD_OPTION_CHOICE, true, AT(trigger_stat), "absmax", .choices = rd_trigger_stat_names,
     .help = "The statistic that the next two look at, without its sign."},
    {"trigger_above", RD_OPTION_REAL, true, AT(trigger_above), .help = "Trigger when it is over this."},
    {"trigger_jump", RD_OPTION_REAL, true, AT(trigger_jump), NULL, 1,
     .help = "Trigger when it is over this many times its recent average for that tensor."},
    {"trigger_names", RD_OPTION_PATTERNS, true, AT(trigger_names),
     .help = "Only the values of names that match one of these patterns can trigger."},
    {"trigger_signal", RD_OPTION_CHOICE, false, AT(trigger_signal), "none", .choices = rd_trigger_signal_names,
     .help = "Trigger on this signal."},
    {"max_triggers", RD_OPTION_COUNT, true, AT(max_triggers), "1", 0, INT64_MAX, .help = "How many triggers may fire."},
    {"fatal_signals", RD_OPTION_SWITCH, false, AT(fatal_signals), "false",
     .help = "On SIGSEGV, SIGBUS, SIGABRT and SIGTERM, save what is queued or kept before the signal goes on."},
    {"signal_timeout", RD_OPTION_DURATION, false, AT(signal_timeout_ns), "10s", 0, 3600 * RD_SECOND,
     .help = "The longest that this holds up a signal."},
    {"on_full", RD_OPTION_CHOICE, true, AT(on_full), "block", .choices = CHOICES("block", "drop"),
     .help = "What a dump does when the disk is behind. Every drop is recorded in the run."},
    {"block_timeout", RD_OPTION_DURATION, true, AT(block_timeout_ns), "30s", 0, 86400 * RD_SECOND,
     .help = "How long a dump waits for room. Then records drop until there is some. Keep it far below the timeout "
             "of your collectives."},
    {"max_disk", RD_OPTION_SIZE, false, AT(max_disk), NULL, 4 * RD_MIB, HUGE_SIZE,
     .help = "The most that each rank's folder may hold. The oldest payloads go first, and statistics last."},
    {"min_free", RD_OPTION_SIZE, false, AT(min_free), NULL, 0, HUGE_SIZE,
     .help = "Disk space to leave free. Unset, it is 2% of the disk, from 2MiB to 1GiB."},
    {"arena_size", RD_OPTION_SIZE, false, AT(arena_size), "256MiB", 64 * RD_KIB, 64 * RD_GIB,
     .help = "Memory for snapshots, on each device in use. Make it hold one step's tensors."},
    {"arena", RD_OPTION_CHOICE, false, AT(arena), "auto", .choices = CHOICES("auto", "pinned"),
     .help = "Where the arena of a CUDA or Ascend device is: on the device if it has room, or always in pinned host "
             "memory."},
    {"staging_size", RD_OPTION_SIZE, false, AT(staging_size), "48MiB", 256 * RD_KIB, RD_GIB,
     .help = "Pinned host memory that writes go out from."},
    {"ring_slots", RD_OPTION_COUNT, false, AT(ring_slots), "16384", 2, 1 << 22,
     .help = "How many records can be queued, rounded up to a power of two. A slot takes 320 bytes."},
    {"segment_size", RD_OPTION_SIZE, false, AT(segment_size), "1GiB", 64 * RD_KIB, 1024 * RD_GIB,
     .help = "The size at which a safetensors file is sealed. A larger tensor still stays in one file."},
    {"rank", RD_OPTION_COUNT, false, AT(rank), NULL, 0, RD_MAX_RANK,
     .help = "This process's rank. Unset, it comes from torchrun's, Slurm's or MPI's variables, else it is 0."},
    {"file_mode", RD_OPTION_MODE, false, AT(file_mode), "0600", 0600, 0777,
     .help = "The mode of new files. Folders get it too, with search permission for whoever may read."},
    {"io", RD_OPTION_CHOICE, false, AT(io), "auto",
     .choices = CHOICES("auto", "unregistered", "pwrite", "buffered", "null"),
     .help = "Force a fallback of the I/O path. null writes nothing, to measure the rest: it keeps no run."},
    {NULL},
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
    int rc = option->type == RD_OPTION_MODE ? rd_value_mode(value, place, number, err)
                                            : rd_value_amount(value, option->type, place, number, err);
    if (rc < 0 || (*number >= option->least && *number <= option->most))
        return rc;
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
        return value ? rd_value_patterns(value, place, member, err) : 0;
    case RD_OPTION_RANGES:
        return value ? rd_value_ranges(value, place, member, err) : 0;
    default:
        break;
    }
    memset(member, 0xff, sizeof(uint64_t)); /* RD_UNSET, or a NaN. */
    if (!value)
        return 0;
    if (option->type == RD_OPTION_REAL)
        return rd_value_real(value, (double)option->least, place, member, err);
    if (option->type == RD_OPTION_SWITCH)
        return rd_value_switch(value, place, member, err);
    if (option->type == RD_OPTION_CHOICE)
        return rd_value_choice(value, option->choices, place, member, err);
    if (option->type == RD_OPTION_CHOICES)
        return rd_value_choices(value, option->choices, place, member, err);
    return parse_number(option, value, place, member, err);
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

int rd_settings_parse(struct rd_settings *settings, json_t *object, json_t *warnings, struct rd_error *err)
{
    *settings = (struct rd_settings){0};
    const char *key, *nearest;
    json_t *value;
    json_object_foreach (object, key, value)
        if (!rd_option_find(key, &nearest))
            rd_warn_unknown(warnings, "ringdump", key, nearest);
    int rc = 0;
    for (const struct rd_option *option = rd_options; option->name && rc == 0; option++) {
        value = json_object_get(object, option->name);
        bool given = value && !json_is_null(value);
        value = given ? json_incref(value) : option->fallback ? json_string(option->fallback) : NULL;
        rc = !value && option->fallback ? rd_fail_memory(err) : rd_option_parse(option, value, settings, err);
        json_decref(value);
    }
    return rc;
}

void rd_settings_free(struct rd_settings *settings)
{
    json_decref(settings->include);
    json_decref(settings->exclude);
    json_decref(settings->trigger_names);
    free(settings->steps.items);
    free(settings->ranks.items);
    *settings = (struct rd_settings){0};
}
