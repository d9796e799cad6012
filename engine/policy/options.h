/* The options of the `ringdump` object. One table drives the JSON, rd_config_set, Python's keywords and the doc. */
#ifndef RD_OPTIONS_H
#define RD_OPTIONS_H

#include <jansson.h>

#include "policy/values.h"

enum rd_on_full { RD_FULL_BLOCK, RD_FULL_DROP };
enum rd_arena_place { RD_ARENA_AUTO, RD_ARENA_PINNED };
enum rd_digest_place { RD_DIGEST_AUTO, RD_DIGEST_ON_DEVICE, RD_DIGEST_ON_HOST };
enum rd_data { RD_DATA_TENSOR, RD_DATA_STATS };
enum rd_io_choice { RD_USE_AUTO, RD_USE_UNREGISTERED, RD_USE_PWRITE, RD_USE_BUFFERED, RD_USE_NULL };

enum rd_on_nonfinite { RD_NONFINITE_IGNORE, RD_NONFINITE_DUMP, RD_NONFINITE_RAISE };
enum rd_trigger_stat { RD_STAT_ABSMAX, RD_STAT_L2, RD_STAT_MEAN };
extern const char *const rd_trigger_stat_names[], *const rd_trigger_signal_names[];

#define RD_MAX_DIGEST_THREADS 64

struct rd_settings {
    uint64_t arena, arena_size, staging_size, ring_slots, segment_size;
    uint64_t digest, digest_threads;
    uint64_t on_full, block_timeout_ns;
    uint64_t rank, world_size, file_mode, io, producer;
    uint64_t max_disk, min_free;

    uint64_t data, stats, histogram, kinds, every, one_request_in;
    json_t *include, *exclude; /* Arrays of patterns. */
    struct rd_ranges steps, ranks;

    uint64_t keep_last, keep_size, replay, max_triggers, on_nonfinite, on_spike, trigger_stat;
    double trigger_above, trigger_jump; /* NaN if unset. */
    json_t *trigger_names;
    uint64_t trigger_signal, fatal_signals, signal_timeout_ns;
};

struct rd_option {
    const char *name;
    enum rd_option_type type;
    bool live; /* It can change while the dumper runs. */
    size_t offset;
    const char *fallback; /* As a user would write it; NULL for unset. */
    uint64_t least, most;
    const char *const *choices; /* Ends with NULL. */
    const char *help;
};

extern const struct rd_option rd_options[]; /* Ends with a NULL name. */

/* Fill settings from an object. Unknown keys go to `warnings`; null is the same as no key.
 * Free the settings even after a failure. */
int rd_settings_parse(struct rd_settings *settings, json_t *object, json_t *warnings, struct rd_error *err);
/* Parse one option into `settings`, without freeing what it held. */
int rd_option_parse(const struct rd_option *option, json_t *value, struct rd_settings *settings, struct rd_error *err);
/* Exchange one option's value between two settings. */
void rd_option_swap(const struct rd_option *option, struct rd_settings *a, struct rd_settings *b);
void rd_settings_free(struct rd_settings *settings);
/* The option of this name, or else NULL and the nearest name. */
const struct rd_option *rd_option_find(const char *name, const char **nearest);

#endif
