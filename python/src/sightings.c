/* The last few tensors on a GPU that modules' taps have seen. A module often returns what its last child did, and that
 * tensor is then read once. It counts as unchanged if it is the same object, and torch has counted no write to it.
 *
 * Torch does not count a write through `.data` or by a kernel of the job's own. So the engine first tries each tap
 * with a second reading: see enum rd_sharing. */
#include "torch.h"

#include "capture/device_work.h"
#include "capture/dump.h"

#define SIGHTINGS 4

struct sighting {
    PyObject *reference; /* A weak one, or NULL. All plain weak references to an object are one object. */
    long long version;
    struct rd_reading reading;
};

struct sightings {
    struct sighting latest[SIGHTINGS];
    size_t next;
};

static void let_go(const struct dumper *owner, struct sighting *sighting)
{
    if (owner->state == DUMPER_OPEN) /* Otherwise the engine frees it all, or has done so. */
        rd_reading_release(&sighting->reading);
    sighting->reading.queue = NULL;
    Py_CLEAR(sighting->reference);
}

void forget_sightings(struct dumper *owner)
{
    for (size_t i = 0; owner->sightings && i < SIGHTINGS; i++)
        let_go(owner, &owner->sightings->latest[i]);
    free(owner->sightings);
    owner->sightings = NULL;
}

/* Move the reading of the same unchanged tensor into `now`, so that no other thread uses it meanwhile. */
static void take_earlier(struct dumper *owner, struct sighting *now)
{
    for (size_t i = 0; owner->sightings && i < SIGHTINGS; i++) {
        struct sighting *earlier = &owner->sightings->latest[i];
        if (earlier->reference != now->reference)
            continue;
        if (earlier->version == now->version && !now->reading.queue) {
            now->reading = earlier->reading;
            earlier->reading.queue = NULL;
        }
        let_go(owner, earlier);
    }
}

static void remember(struct dumper *owner, struct sighting *now)
{
    if (now->reading.queue && !owner->sightings)
        owner->sightings = calloc(1, sizeof(*owner->sightings));
    if (!now->reading.queue || !owner->sightings) {
        let_go(owner, now);
        return;
    }
    struct sighting *oldest = &owner->sightings->latest[owner->sightings->next++ % SIGHTINGS];
    let_go(owner, oldest);
    *oldest = *now;
}

int dump_sighted(struct dumper *owner, struct rd_tap *tap, PyObject *object, const struct rd_tensor *tensor,
                 struct rd_error *err)
{
    struct sighting now = {};
    /* A tensor from inference mode has no count of writes. */
    if (has_type(object, torch.tensor_type) && ask(torch.is_inference, object) == 0) {
        now.version = take_integer(PyObject_GetAttr(object, torch.version));
        now.reference = now.version < 0 ? NULL : PyWeakref_NewRef(object, NULL);
    }
    PyErr_Clear();
    if (now.reference)
        take_earlier(owner, &now);
    int rc = -ESHUTDOWN;
    if (dumper_enter(owner, RELEASE_GIL)) {
        rc = now.reference ? rd_dump_shared(tap, tensor, &now.reading, err) : rd_dump(tap, tensor, err);
        dumper_leave(owner, rc);
    }
    remember(owner, &now);
    return rc;
}
