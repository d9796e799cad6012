#include "answers/nan/masks.h"

#include <stdlib.h>

#include "model/graph.h"

struct rd_mask_note {
    uint32_t tap, call;
    const char *attributes; /* Or NULL. */
    bool is_mask;
    bool is_harmless; /* It is finite, or there is evidence for it. */
};

static bool is_result(const struct rd_tap_entry *tap)
{
    return (tap->kind == RD_KIND_OUTPUT && tap->flags & RD_TAP_MODEL) || rd_kind_gradient(tap->kind);
}

/* A tensor that was dumped by hand names no model, so it may belong to any. */
static bool has_result(const struct rd_table *models, const char *model)
{
    return *model ? rd_table_find(models, model) >= 0 || rd_table_find(models, "") >= 0 : models->count > 0;
}

/* Returns how many masks have no result after them, or -ENOMEM. */
static int weigh_results(struct rd_masks *masks, const struct rd_catalog *catalog)
{
    struct rd_table models = {}; /* Those with a later result. */
    int left = 0;
    for (size_t i = masks->count; i-- > 0 && left >= 0;) {
        struct rd_mask_note *note = &masks->notes[i];
        const struct rd_tap_entry *tap = &catalog->taps[note->tap];
        note->is_harmless = !note->is_mask || has_result(&models, tap->model);
        left += !note->is_harmless;
        if (!note->is_mask && is_result(tap) && rd_table_add(&models, tap->model) < 0)
            left = -ENOMEM;
    }
    rd_table_free(&models);
    return left;
}

/* The last record goes first, so a harmless mask speaks for the masks that it came from. */
static int weigh_flow(struct rd_masks *masks, struct rd_reading *reading)
{
    struct rd_graph graph = {};
    int rc = 0;
    for (const struct rd_mask_note *note = masks->notes; note < masks->notes + masks->count && rc >= 0; note++)
        rc = rd_graph_add(&graph, &reading->catalog.taps[note->tap], note->call,
                          rd_facts_of(&reading->facts, note->attributes));
    for (uint32_t node = graph.count; node-- > 0 && rc >= 0;) {
        masks->unconfirmed += !masks->notes[node].is_harmless;
        for (uint32_t i = 0; i < rd_graph_source_count(&graph, node) && masks->notes[node].is_harmless; i++)
            if (rd_graph_source(&graph, node, i) != RD_NONE)
                masks->notes[rd_graph_source(&graph, node, i)].is_harmless = true;
    }
    rd_graph_free(&graph);
    return rd_min(rc, 0);
}

int rd_masks_end_step(struct rd_masks *masks, struct rd_reading *reading)
{
    int rc = weigh_results(masks, &reading->catalog);
    if (rc > 0)
        rc = weigh_flow(masks, reading);
    masks->count = 0;
    rd_table_free(&masks->attributes);
    return rc;
}

int rd_masks_add(struct rd_masks *masks, struct rd_reading *reading, const struct rd_record *r, uint32_t tap,
                 bool is_mask)
{
    bool follows_mask = masks->count && r->step == masks->step && r->attempt == masks->attempt;
    if (!follows_mask) {
        if (!is_mask)
            return 0;
        if (rd_masks_end_step(masks, reading) < 0)
            return -ENOMEM;
        masks->step = r->step;
        masks->attempt = r->attempt;
    }
    if (!is_mask && !r->attributes && !is_result(&reading->catalog.taps[tap]))
        return 0;
    const char *attributes = r->attributes ? rd_table_keep(&masks->attributes, r->attributes) : NULL;
    if ((r->attributes && !attributes) ||
        !rd_grow(&masks->notes, &masks->capacity, masks->count + 1, sizeof(*masks->notes)))
        return -ENOMEM;
    masks->notes[masks->count++] =
        (struct rd_mask_note){.tap = tap, .call = r->call, .attributes = attributes, .is_mask = is_mask};
    return 0;
}

void rd_masks_free(struct rd_masks *masks)
{
    free(masks->notes);
    rd_table_free(&masks->attributes);
}
