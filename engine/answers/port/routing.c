/* Whether noise has sent a token to another expert. That spoils its row, and shifts the rows that each expert gets.
 * A router shows in its choices, which are integers for each token, or in like tensors with unlike numbers of rows. */
#include <stdlib.h>

#include "answers/port/stage.h"

#define MOST_CHOICES 64 /* Of one token. */

static bool may_be_choices(const struct rd_port_run *run, uint32_t number)
{
    const struct rd_port_tensor *tensor = &run->tensors[number];
    struct rd_grid grid = run->passes[tensor->pass].grid;
    uint64_t tokens = (uint64_t)grid.batch_size * grid.length, elements = rd_kept_elements(tensor->record);
    bool follows_float = number > 0 && tensor[-1].pass == tensor->pass && rd_port_is_float(tensor - 1);
    return rd_is_integer(tensor->record->dtype) && rd_port_is_readable(tensor) &&
           rd_port_tap(run, number)->kind != RD_KIND_INPUT && follows_float && tokens && elements % tokens == 0 &&
           elements / tokens <= MOST_CHOICES;
}

/* The next of the pass's tensors from `from` on that may be a router's choices, or RD_NONE. */
static uint32_t next_choices(const struct rd_port_run *run, uint32_t pass, uint32_t from)
{
    for (uint32_t i = from; i < run->passes[pass].end; i++)
        if (may_be_choices(run, i))
            return i;
    return RD_NONE;
}

/* A digest of one token's choices, in whatever order they are. */
static int digest_choices(struct rd_port_run *run, uint32_t number, uint32_t cell, uint64_t *digest,
                          struct rd_error *err)
{
    struct rd_grid grid = run->passes[run->tensors[number].pass].grid;
    uint64_t each = rd_kept_elements(run->tensors[number].record) / grid.batch_size / grid.length;
    int64_t *choices;
    int rc = rd_port_integers(run, run->tensors[number].record, &choices, err);
    *digest = 0;
    for (uint64_t i = 0; choices && i < each; i++)
        *digest += rd_hash_mix((uint64_t)choices[cell * each + i], 0);
    free(choices);
    return rc;
}

static bool has_ragged_family(const struct rd_port *port, int side)
{
    const struct rd_port_run *run = &port->runs[side];
    for (uint32_t family = 0; family < run->family_count; family++) {
        uint32_t changes = 0, member, before = rd_port_member(run, family, 0);
        for (int64_t layer = 1; (member = rd_port_member(run, family, layer)) != RD_NONE; layer++, before = member)
            changes += run->tensors[member].record->nbytes != run->tensors[before].record->nbytes;
        if (changes > 1) /* One change is a last layer that keeps only some rows. */
            return true;
    }
    return false;
}

int rd_port_excuse_routing(struct rd_port *port, const struct rd_port_pair *pair, enum rd_ground *ground)
{
    const struct rd_aligned_token *token = pair->worst_token;
    const uint32_t *passes = token ? token->pass : port->judged.first->pass;
    uint32_t choices[2], end = rd_port_same_in(&port->runs[0], pair->tensors[0], passes[0]);
    for (int side = 0; side < 2; side++)
        choices[side] = next_choices(&port->runs[side], passes[side], port->runs[side].passes[passes[side]].first);
    bool are_in_both = choices[0] != RD_NONE && choices[1] != RD_NONE;
    bool has_router = choices[0] < end || (choices[0] == RD_NONE && choices[1] != RD_NONE) ||
                      has_ragged_family(port, 0) || has_ragged_family(port, 1);
    *ground = has_router && !(are_in_both && token) ? RD_GROUND_MAYBE_REROUTED : RD_NO_GROUND;
    while (token && choices[0] < end && choices[1] != RD_NONE) {
        uint64_t digests[2];
        for (int side = 0; side < 2; side++) {
            int rc = digest_choices(&port->runs[side], choices[side], token->cell[side], &digests[side], port->err);
            if (rc < 0)
                return rc;
            choices[side] = next_choices(&port->runs[side], passes[side], choices[side] + 1);
        }
        if (digests[0] != digests[1])
            *ground = RD_GROUND_REROUTED;
    }
    return 0;
}
