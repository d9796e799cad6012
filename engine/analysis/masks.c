#include "analysis/masks.h"

#include <stdlib.h>
#include <string.h>

#include "analysis/neighbours.h"

enum role {
    ROLE_MASK,
    ROLE_RESULT,   /* A model's own output, or a gradient. */
    ROLE_FOLLOWER, /* Any other record that lists its sources. */
};

struct rd_mask_note {
    enum role role;
    uint32_t tap, call;
    const char *attributes; /* NULL unless they list sources. */
};

/* What the later records of a step have shown. */
struct evidence {
    json_t *results; /* Its keys are the models that had a result. */
    json_t *sources; /* By model: an object, whose keys are the tensors that something harmless was computed from. */
};

/* A tensor that was dumped by hand names no model, so it may belong to any. */
static bool has_result(const struct evidence *later, const char *model)
{
    if (!*model)
        return json_object_size(later->results) > 0;
    return json_object_get(later->results, model) || json_object_get(later->results, "");
}

static bool is_source(const struct evidence *later, const struct rd_tap_entry *tap, uint32_t call)
{
    json_t *key = rd_flow_key(tap->name, rd_kind_name(tap->kind), tap->index, call);
    bool found = json_object_get(json_object_get(later->sources, tap->model), json_string_value(key));
    json_decref(key);
    return found;
}

static int add_sources(struct evidence *later, const char *model, const struct rd_mask_note *note)
{
    if (!json_object_get(later->sources, model) && json_object_set_new(later->sources, model, json_object()) < 0)
        return -ENOMEM;
    json_t *attributes = json_loads(note->attributes, 0, NULL);
    json_t *sources = json_object_get(json_object_get(attributes, "flow"), "from");
    int rc = 0;
    for (size_t i = 0; i < json_array_size(sources) && rc == 0; i++) {
        json_t *key = rd_flow_key_of_source(json_array_get(sources, i), note->call);
        rc = json_object_set(json_object_get(later->sources, model), json_string_value(key), json_true());
        json_decref(key);
    }
    json_decref(attributes);
    return rc < 0 ? -ENOMEM : 0;
}

static int weigh(struct rd_masks *masks, struct evidence *later, const struct rd_mask_note *note,
                 const struct rd_tap_entry *tap)
{
    if (note->role == ROLE_RESULT)
        return json_object_set(later->results, tap->model, json_true()) < 0 ? -ENOMEM : 0;
    if (has_result(later, tap->model))
        return 0;
    if (note->role == ROLE_MASK && !is_source(later, tap, note->call)) {
        masks->unconfirmed++;
        return 0;
    }
    return note->attributes ? add_sources(later, tap->model, note) : 0;
}

/* The last record goes first. So a harmless mask speaks for the masks that it came from, and no attributes are parsed
 * in a step that ends with a result. */
int rd_masks_end_step(struct rd_masks *masks, const struct rd_catalog *catalog)
{
    struct evidence later = {.results = json_object(), .sources = json_object()};
    int rc = 0;
    while (masks->count && rc == 0) {
        const struct rd_mask_note *note = &masks->notes[--masks->count];
        rc = weigh(masks, &later, note, &catalog->taps[note->tap]);
    }
    masks->count = 0;
    rd_table_free(&masks->attributes);
    json_decref(later.results);
    json_decref(later.sources);
    return rc;
}

static enum role role_of_finite(const struct rd_record *r)
{
    bool is_model_output = r->kind == RD_KIND_OUTPUT && r->tap_flags & RD_TAP_MODEL;
    return is_model_output || rd_kind_gradient(r->kind) ? ROLE_RESULT : ROLE_FOLLOWER;
}

int rd_masks_add(struct rd_masks *masks, struct rd_catalog *catalog, const struct rd_cursor *cursor, uint32_t tap,
                 bool is_mask)
{
    const struct rd_record *r = &cursor->record;
    bool follows_mask = masks->count && r->step == masks->step && r->attempt == masks->attempt;
    if (!follows_mask) {
        if (!is_mask)
            return 0;
        if (rd_masks_end_step(masks, catalog) < 0)
            return -ENOMEM;
        masks->step = r->step;
        masks->attempt = r->attempt;
    }
    struct rd_mask_note note = {.role = is_mask ? ROLE_MASK : role_of_finite(r), .tap = tap, .call = r->call};
    if (r->attributes && strstr(r->attributes, "\"from\"")) {
        note.attributes = rd_table_keep(&masks->attributes, r->attributes);
        if (!note.attributes)
            return -ENOMEM;
    } else if (note.role == ROLE_FOLLOWER) {
        return 0;
    }
    if (!rd_grow(&masks->notes, &masks->capacity, masks->count + 1, sizeof(*masks->notes)))
        return -ENOMEM;
    masks->notes[masks->count++] = note;
    return 0;
}

void rd_masks_free(struct rd_masks *masks)
{
    free(masks->notes);
    rd_table_free(&masks->attributes);
}
