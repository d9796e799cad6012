/* The selection: the config in force, the taps, and which of them are dumped now. Any thread.
 *
 * Each tap keeps the config's verdict on it, so an ordinary dump takes no lock. The lock guards all the rest. No file
 * is touched under it, and the writer never takes it. */
#ifndef RD_CAPTURE_SELECTION_H
#define RD_CAPTURE_SELECTION_H

#include "capture/tap_table.h"
#include "channel/channel.h"

/* The output of a watched op, as rd_dump_op last saw it. */
struct rd_watched_tensor {
    struct rd_tap *tap;
    struct rd_tensor tensor;
    int64_t shape[RD_MAX_DIMS];
    int64_t strides[RD_MAX_DIMS];
};

struct rd_selection {
    /* Every dump reads these. */
    _Atomic bool step_on;             /* The current step is selected, or a graph is being captured. */
    _Atomic(struct rd_graph *) graph; /* The one that is being captured. The lock guards its use. */
    struct rd_channel *channel;

    /* What the config says, for callers without the lock. */
    _Atomic uint32_t armed;
    _Atomic bool raises;
    _Atomic uint64_t max_triggers;
    _Atomic uint32_t config_version;

    RD_OWN_LINE pthread_mutex_t lock;
    struct rd_config *config;
    uint32_t rank;
    _Atomic bool silenced; /* Nothing is selected, whatever the config says. It is read without the lock too. */
    uint32_t lap;          /* See struct rd_period. */
    struct rd_tap_table table;
    bool any_tap_selected;
    struct rd_range_walk ranges;
    struct rd_watched_tensor *watched; /* Those of this step. */
    size_t watched_count, watched_capacity;
};

/* Free it even if this fails. It selects nothing until it is given a config. */
int rd_selection_init(struct rd_selection *selection, struct rd_channel *channel, struct rd_error *err);
void rd_selection_free(struct rd_selection *selection);

/* These two take the lock. `info` is valid. `op` has its taps, and is the caller's to free unless it is returned. */
int rd_selection_get_tap(struct rd_selection *selection, const struct rd_tap_info *info, struct rd_tap **tap,
                         struct rd_error *err);
struct rd_op *rd_selection_get_op(struct rd_selection *selection, struct rd_op *op);

/* The slow way to a verdict, for another step than the current one or under opname_range. It takes the lock.
 * `runs` says that the tap's op is running now, as in rd_select_range. */
bool rd_selection_wants(struct rd_tap *tap, int64_t step, bool runs);
/* Change the graph that is being captured, if it is `from`. It takes the lock. */
bool rd_selection_change_graph(struct rd_selection *selection, struct rd_graph *from, struct rd_graph *to);
/* Whether a config after this version selects a tap that no graph had until then, among those of some kinds, given as
 * bits. It takes the lock. */
bool rd_selection_outgrew_graphs(struct rd_selection *selection, uint32_t version, uint32_t kinds);

/* These two are for the adapter of an inference engine. `tap` is any of the dumper's. The first takes the lock. */
uint64_t rd_selection_one_request_in(struct rd_tap *tap);
void rd_selection_note(struct rd_tap *tap, const char *text);

/* The caller holds the lock for the rest. */

/* Take over a config, judge every tap by it, and begin the current step afresh. */
void rd_selection_set_config(struct rd_selection *selection, struct rd_config *config);
void rd_selection_set_silence(struct rd_selection *selection, bool silenced);
void rd_selection_begin_step(struct rd_selection *selection, int64_t step);
void rd_selection_judge_tap(struct rd_selection *selection, struct rd_tap *tap);
/* Add a warning for each selector that has matched nothing, and one if nothing was dumped. */
void rd_selection_audit(struct rd_selection *selection, json_t *warnings);

#endif
